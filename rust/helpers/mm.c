// SPDX-License-Identifier: GPL-2.0

#include <linux/anon_inodes.h>
#include <linux/hmm.h>
#include <linux/memcontrol.h>
#include <linux/mm.h>
#include <linux/mmu_notifier.h>
#include <linux/scatterlist.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>

#include "page_fault.c"
#include "reader_lock.c"

HELPER(void *, vzalloc_account, size_t size)
{
	return __vmalloc(size, GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
}

HELPER(unsigned long, vma_pgoff, const struct vm_area_struct *vma)
{
	return vma->vm_pgoff;
}

/* remap_vmalloc_range() takes only memory that is charged to nobody, and a page at a time. */
HELPER(int, vm_insert_vmalloc, struct vm_area_struct *vma, const void *start)
{
	unsigned long offset = 0, left = vma_pages(vma);
	struct page *pages[32];
	int err = 0;

	while (left && !err) {
		unsigned long address = vma->vm_start + offset, count = min(left, ARRAY_SIZE(pages));

		for (unsigned long i = 0; i < count; i++, offset += PAGE_SIZE)
			pages[i] = vmalloc_to_page(start + offset);
		left -= count;
		err = vm_insert_pages(vma, address, pages, &count);
	}
	return err;
}

HELPER(void, vma_forbid_expand, struct vm_area_struct *vma)
{
	vm_flags_set(vma, VM_DONTEXPAND | VM_DONTDUMP);
}

HELPER(struct page *, alloc_frag_pages, unsigned int order)
{
	return alloc_pages(GFP_ATOMIC | __GFP_COMP | __GFP_NOMEMALLOC | __GFP_NOWARN | __GFP_ZERO,
			   order);
}

HELPER(void *, page_address, const struct page *page)
{
	return page_address(page);
}

HELPER(bool, page_is_exclusive, const struct page *page)
{
	bool exclusive = page_ref_count(page) == 1;

	/* Order the caller's stores after the last use by whoever dropped a reference. */
	smp_acquire__after_ctrl_dep();
	return exclusive;
}

HELPER(void, put_page, struct page *page)
{
	put_page(page);
}

HELPER(void, mark_dirty_at, void *address)
{
	folio_mark_dirty(virt_to_folio(address));
}

HELPER(void *, sg_virt, struct scatterlist *sg)
{
	return sg_virt(sg);
}

HELPER(unsigned long, hmm_request, bool write)
{
	return HMM_PFN_REQ_FAULT | (write ? HMM_PFN_REQ_WRITE : 0);
}

HELPER(bool, hmm_pfn_is_writable, unsigned long pfn)
{
	return pfn & HMM_PFN_WRITE;
}

HELPER(struct page *, hmm_pfn_to_page, unsigned long pfn)
{
	return hmm_pfn_to_page(pfn);
}

HELPER(bool, address_is_mapped, const void *address)
{
	u8 byte;

	return !copy_from_kernel_nofault(&byte, address, sizeof(byte));
}

HELPER(struct mm_struct *, current_mm, void)
{
	return current->mm;
}

HELPER(bool, current_is_killed, void)
{
	return fatal_signal_pending(current);
}

HELPER(void, mmu_interval_set_seq, struct mmu_interval_notifier *notifier, unsigned long seq)
{
	mmu_interval_set_seq(notifier, seq);
}

HELPER(bool, mmu_interval_read_retry, struct mmu_interval_notifier *notifier, unsigned long seq)
{
	return mmu_interval_read_retry(notifier, seq);
}

HELPER(bool, mmu_notifier_range_blockable, const struct mmu_notifier_range *range)
{
	return mmu_notifier_range_blockable(range);
}

HELPER(void, vma_set_fault_handler, struct vm_area_struct *vma, struct file *file,
       const struct vm_operations_struct *ops)
{
	vm_flags_set(vma, VM_PFNMAP | VM_IO | VM_DONTCOPY | VM_DONTEXPAND | VM_DONTDUMP);
	vma_set_file(vma, file);
	vma->vm_pgoff = 0;
	vma->vm_ops = ops;
}

HELPER(struct file *, vmf_file, struct vm_fault *vmf)
{
	return vmf->vma->vm_file;
}

HELPER(vm_fault_t, vmf_insert_vmalloc, struct vm_fault *vmf, const void *address)
{
	return vmf_insert_pfn(vmf->vma, vmf->address, vmalloc_to_pfn(address));
}

HELPER(size_t, vmf_offset, struct vm_fault *vmf)
{
	return vmf->pgoff << PAGE_SHIFT;
}

HELPER(void *, memcg_get_current, void)
{
	return get_mem_cgroup_from_mm(current->mm);
}

HELPER(void, memcg_put, void *memcg)
{
	mem_cgroup_put(memcg);
}

HELPER(void *, memcg_set_active, void *memcg)
{
	return set_active_memcg(memcg);
}
