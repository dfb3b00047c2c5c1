// SPDX-License-Identifier: GPL-2.0

/* The per-CPU locks that mark the read sections of sync/rwlock.rs. Callers have BHs disabled. */

#include <linux/percpu.h>
#include <linux/spinlock.h>

static DEFINE_PER_CPU_ALIGNED(spinlock_t, reader_lock) = __SPIN_LOCK_UNLOCKED(reader_lock);

/* Returns the CPU's number. */
HELPER(unsigned int, reader_lock_acquire, void)
{
	spin_lock(this_cpu_ptr(&reader_lock));
	return smp_processor_id();
}

HELPER(void, reader_lock_release, void)
{
	spin_unlock(this_cpu_ptr(&reader_lock));
}

/* Waits for the current read section of each CPU that has bit (cpu % 64) set in cpu_bits. */
HELPER(void, reader_lock_synchronize, u64 cpu_bits)
{
	for (; cpu_bits; cpu_bits &= cpu_bits - 1) {
		for (unsigned int cpu = __ffs64(cpu_bits); cpu < nr_cpu_ids; cpu += 64) {
			if (!cpu_possible(cpu))
				continue;
			spin_lock(per_cpu_ptr(&reader_lock, cpu));
			spin_unlock(per_cpu_ptr(&reader_lock, cpu));
		}
	}
}
