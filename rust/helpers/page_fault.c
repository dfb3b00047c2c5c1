// SPDX-License-Identifier: GPL-2.0

/* For the workers that resolve page faults: mm/address_space.rs and mm/page_fault.rs. */

#include <linux/mmu_notifier.h>
#include <linux/oom.h>
#include <linux/sched/signal.h>
#include <linux/task_work.h>
#include <linux/workqueue.h>
#include <trace/events/sched.h>

HELPER(struct workqueue_struct *, alloc_fault_workqueue, int max_active)
{
	return alloc_workqueue("rdma_rs_fault", WQ_UNBOUND, max_active);
}

HELPER(int, mm_read_user_count, struct mm_struct *mm)
{
	return atomic_read(&mm->mm_users);
}

HELPER(bool, current_is_oom_victim_with_mm, struct mm_struct *mm)
{
	return READ_ONCE(current->signal->oom_mm) == mm;
}

/* With a handler set, SIGKILL ends a kernel thread's killable waits but not the thread. */
HELPER(void, allow_kernel_sigkill, void)
{
	allow_kernel_signal(SIGKILL);
}

/* This also discards a pending SIGKILL. */
HELPER(void, disallow_sigkill, void)
{
	disallow_signal(SIGKILL);
}

HELPER(void, send_kernel_sigkill, struct task_struct *task)
{
	send_sig(SIGKILL, task, 1);
}

/* For an exiting task, func runs after exit_mm(). */
HELPER(int, add_current_task_work, struct callback_head *work,
       void (*func)(struct callback_head *work))
{
	init_task_work(work, func);
	return task_work_add(current, work, TWA_NONE);
}

HELPER(void, synchronize_rcu_tasks, void)
{
	synchronize_rcu_tasks();
}

static struct tracepoint *exit_tracepoint;

static void match_exit_tracepoint(struct tracepoint *tracepoint, void *unused)
{
	if (!strcmp(tracepoint->name, "sched_process_exit"))
		exit_tracepoint = tracepoint;
}

static void probe_task_exit(void *data, struct task_struct *task, bool group_dead)
{
	void (*callback)(struct mm_struct *mm) = data;

	if (task->mm && mm_has_notifiers(task->mm))
		callback(task->mm);
}

/*
 * Has callback called, in atomic context, by each exiting task whose mm has an MMU notifier. The
 * notifier's own release callback does not run while a worker uses the mm.
 */
HELPER(int, register_task_exit_callback, void (*callback)(struct mm_struct *mm))
{
	check_trace_callback_type_sched_process_exit(probe_task_exit);
	for_each_kernel_tracepoint(match_exit_tracepoint, NULL);
	if (!exit_tracepoint)
		return -ENOENT;
	return tracepoint_probe_register(exit_tracepoint, probe_task_exit, callback);
}

HELPER(void, unregister_task_exit_callback, void (*callback)(struct mm_struct *mm))
{
	tracepoint_probe_unregister(exit_tracepoint, probe_task_exit, callback);
	tracepoint_synchronize_unregister();
}
