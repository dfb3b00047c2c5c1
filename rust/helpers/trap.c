// SPDX-License-Identifier: GPL-2.0

#include <linux/file.h>
#include <linux/mm.h>
#include <linux/ptrace.h>
#include <linux/rwsem.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>

HELPER(void, init_hook_rwsem, struct rw_semaphore *lock)
{
	init_rwsem(lock);
}

/* Whether the current task's own instruction has faulted, and not the kernel on its behalf. */
HELPER(bool, vmf_is_from_user_mode, const struct vm_fault *vmf)
{
	return vmf->flags & FAULT_FLAG_USER;
}

HELPER(size_t, vmf_byte_offset, const struct vm_fault *vmf)
{
	return (vmf->pgoff << PAGE_SHIFT) + offset_in_page(vmf->real_address);
}

/* Exchanges the fault's mm lock for a reference to the VMA's file. */
HELPER(struct file *, vmf_unlock_and_get_file, struct vm_fault *vmf)
{
	struct file *file = get_file(vmf->vma->vm_file);

	release_fault_lock(vmf);
	return file;
}

/* Copies the bytes at the user-mode instruction pointer. Returns how many were readable. */
HELPER(size_t, copy_user_instruction, u8 *bytes, size_t size)
{
	const void __user *address = (const void __user *)instruction_pointer(current_pt_regs());

	return size - copy_from_user(bytes, address, size);
}

HELPER(void, skip_user_instruction, size_t size)
{
	struct pt_regs *regs = current_pt_regs();

	instruction_pointer_set(regs, instruction_pointer(regs) + size);
}

/* @number is that of the instruction set. */
HELPER(u64, read_user_register, u8 number)
{
	const struct pt_regs *regs = current_pt_regs();

#if defined(CONFIG_X86_64)
	const unsigned long values[16] = {
		regs->ax, regs->cx, regs->dx,  regs->bx,  regs->sp,  regs->bp,	regs->si,  regs->di,
		regs->r8, regs->r9, regs->r10, regs->r11, regs->r12, regs->r13, regs->r14, regs->r15,
	};

	return values[number % 16];
#elif defined(CONFIG_ARM64)
	return pt_regs_read_reg(regs, number % 32);
#else
#error "doorbell stores can be emulated only on x86-64 and arm64"
#endif
}

HELPER(void, force_sigbus, void)
{
	force_sig(SIGBUS);
}
