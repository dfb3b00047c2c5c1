// SPDX-License-Identifier: GPL-2.0

#include <linux/crc32.h>
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/percpu.h>
#include <linux/random.h>
#include <linux/rhashtable.h>
#include <linux/sched/rt.h>
#include <linux/sched/signal.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

#include "reclaim.c"

CONSTANT(gfp_t, GFP_KERNEL_ACCOUNT);

HELPER(void, bh_enter, void)
{
	local_bh_disable();
	rcu_read_lock();
}

HELPER(void, bh_exit, void)
{
	rcu_read_unlock();
	local_bh_enable();
}

HELPER(bool, bh_allowed, void)
{
	return !irqs_disabled() && !in_hardirq();
}

HELPER(bool, in_task, void)
{
	return in_task();
}

HELPER(bool, current_is_realtime, void)
{
	return rt_or_dl_task(current);
}

HELPER(void, list_del, struct list_head *entry)
{
	list_del(entry);
}

HELPER(void, cond_resched, void)
{
	cond_resched();
}

HELPER(u32, get_random_u32, void)
{
	return get_random_u32();
}

/* Per-CPU pointers lie in an address space of their own, so Rust gets them as numbers. */
HELPER(unsigned long, alloc_percpu_u64, size_t count)
{
	return (unsigned long)__alloc_percpu(array_size(count, sizeof(u64)), SMP_CACHE_BYTES);
}

HELPER(void, free_percpu_u64, unsigned long counters)
{
	free_percpu((void __percpu *)counters);
}

HELPER(void, this_cpu_add_u64, unsigned long counter, u64 amount)
{
	this_cpu_add(*(u64 __percpu *)counter, amount);
}

HELPER(u64, percpu_sum_u64, unsigned long counter)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(*per_cpu_ptr((u64 __percpu *)counter, cpu));
	return sum;
}

HELPER(struct workqueue_struct *, alloc_unbound_workqueue, const char *name)
{
	return alloc_workqueue("%s", WQ_UNBOUND, WQ_MAX_ACTIVE, name);
}

HELPER(struct workqueue_struct *, alloc_percpu_workqueue, const char *name)
{
	return alloc_workqueue("%s", WQ_PERCPU | WQ_CPU_INTENSIVE, 0, name);
}

HELPER(bool, queue_work, struct workqueue_struct *queue, struct work_struct *work)
{
	return queue_work(queue, work);
}

HELPER(void, hrtimer_start_soft, struct hrtimer *timer, u64 when, u64 slack)
{
	hrtimer_start_range_ns(timer, when, slack, HRTIMER_MODE_ABS_SOFT);
}

HELPER(void, hrtimer_start_soft_pinned, struct hrtimer *timer, u64 when)
{
	hrtimer_start(timer, when, HRTIMER_MODE_ABS_PINNED_SOFT);
}

struct rdma_rs_numbered {
	struct rcu_head rcu;
	struct rhash_head node;
	u32 number;
};

static __always_inline u32 numbered_hash(const void *number, u32 len, u32 seed)
{
	return *(const u32 *)number;
}

static __always_inline int numbered_differs(struct rhashtable_compare_arg *arg, const void *entry)
{
	return ((const struct rdma_rs_numbered *)entry)->number != *(const u32 *)arg->key;
}

/* Only we choose the numbers. So they need no hashing, and no insertion need fail for a long chain. */
static const struct rhashtable_params numbered_params = {
	.head_offset = offsetof(struct rdma_rs_numbered, node),
	.key_offset = offsetof(struct rdma_rs_numbered, number),
	.key_len = sizeof(u32),
	.hashfn = numbered_hash,
	.obj_cmpfn = numbered_differs,
	.min_size = 64,
	.insecure_elasticity = true,
	.automatic_shrinking = true,
};

HELPER(int, numbered_init, struct rhashtable *table)
{
	return rhashtable_init(table, &numbered_params);
}

HELPER(void, numbered_destroy, struct rhashtable *table)
{
	rhashtable_destroy(table);
}

HELPER(struct rdma_rs_numbered *, numbered_find, struct rhashtable *table, u32 number)
{
	return rhashtable_lookup(table, &number, numbered_params);
}

HELPER(bool, numbered_insert, struct rhashtable *table, struct rdma_rs_numbered *entry, u32 number)
{
	entry->number = number;
	return !rhashtable_lookup_insert_fast(table, &entry->node, numbered_params);
}

HELPER(void, numbered_remove, struct rhashtable *table, struct rdma_rs_numbered *entry)
{
	rhashtable_remove_fast(table, &entry->node, numbered_params);
}

HELPER(void, xa_init_irq, struct xarray *xa)
{
	xa_init_flags(xa, XA_FLAGS_LOCK_IRQ | XA_FLAGS_ACCOUNT);
}

HELPER(void *, xa_store_irqsave, struct xarray *xa, unsigned long index, void *entry)
{
	unsigned long flags;

	xa_lock_irqsave(xa, flags);
	entry = __xa_store(xa, index, entry, GFP_NOWAIT);
	xa_unlock_irqrestore(xa, flags);
	return entry;
}

HELPER(int, xa_reserve_account, struct xarray *xa, unsigned long index)
{
	return xa_reserve_irq(xa, index, GFP_KERNEL_ACCOUNT);
}

HELPER(void *, xa_find_present, struct xarray *xa, unsigned long *index, unsigned long last)
{
	return xa_find(xa, index, last, XA_PRESENT);
}

/* Takes a reference on a loaded module, through its directory beside ours in /sys/module. */
HELPER(struct module *, module_get_by_name, const char *name)
{
	struct kobject *kobj = kset_find_obj(THIS_MODULE->mkobj.kobj.kset, name);
	struct module *mod;

	if (!kobj)
		return NULL;
	mod = container_of(kobj, struct module_kobject, kobj)->mod;
	/* A module whose initialisation fails is freed whoever holds it. */
	if (mod && (READ_ONCE(mod->state) != MODULE_STATE_LIVE || !try_module_get(mod)))
		mod = NULL;
	kobject_put(kobj);
	return mod;
}
