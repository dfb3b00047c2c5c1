// SPDX-License-Identifier: GPL-2.0

#include <linux/dma-mapping.h>
#include <linux/pci.h>
#include <linux/utsname.h>
#include <linux/version.h>
#include <rdma/iter.h>

HELPER(void, pci_stop_dma, struct pci_dev *pdev)
{
	u16 command;

	pci_clear_master(pdev);
	/* The answer to a read cannot overtake the function's earlier writes. */
	pci_read_config_word(pdev, PCI_COMMAND, &command);
}

HELPER(bool, pci_function_answers, struct pci_dev *pdev)
{
	u32 value;

	/* Not the vendor, which a virtual function lacks and a hypervisor may emulate. */
	return !pci_read_config_dword(pdev, PCI_CLASS_REVISION, &value) &&
	       !PCI_POSSIBLE_ERROR(value);
}

HELPER(bool, pci_bar_is_memory, struct pci_dev *pdev, u32 bar)
{
	return bar < PCI_STD_NUM_BARS && (pci_resource_flags(pdev, bar) & IORESOURCE_MEM);
}

HELPER(int, rdma_user_mmap_bar, struct ib_ucontext *ucontext, struct vm_area_struct *vma,
       u64 start, u64 size, bool combine)
{
	pgprot_t prot = combine ? pgprot_writecombine(vma->vm_page_prot) :
				  pgprot_noncached(vma->vm_page_prot);

	return rdma_user_mmap_io(ucontext, vma, PHYS_PFN(start), size, prot, NULL);
}

/* Unlike coherent memory, these pages are counted one by one, so a mapping can hold them. */
HELPER(void *, dma_alloc_user_pages, struct device *dev, size_t size, u64 *address)
{
	void *start = alloc_pages_exact(size, GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);

	if (!start)
		return ERR_PTR(-ENOMEM);
	/* A process cannot synchronise a bounce buffer or a cache. */
	*address = dma_map_single_attrs(dev, start, size, DMA_BIDIRECTIONAL,
					DMA_ATTR_REQUIRE_COHERENT);
	if (!dma_mapping_error(dev, *address))
		return start;
	free_pages_exact(start, size);
	return ERR_PTR(-ENOMEM);
}

HELPER(void, dma_free_user_pages, struct device *dev, size_t size, void *start, u64 address)
{
	dma_unmap_single_attrs(dev, address, size, DMA_BIDIRECTIONAL, DMA_ATTR_REQUIRE_COHERENT);
	free_pages_exact(start, size);
}

HELPER(int, vm_insert_linear, struct vm_area_struct *vma, void *start)
{
	unsigned long offset;
	int err = 0;

	rdma_rs_vma_forbid_expand(vma);
	for (offset = 0; !err && offset < vma->vm_end - vma->vm_start; offset += PAGE_SIZE)
		err = vm_insert_page(vma, vma->vm_start + offset, virt_to_page(start + offset));
	return err;
}

HELPER(size_t, ib_umem_num_dma_blocks, struct ib_umem *umem, unsigned long page_size)
{
	return ib_umem_num_dma_blocks(umem, page_size);
}

HELPER(void, ib_umem_first_block, struct ib_block_iter *cursor, struct ib_umem *umem,
       unsigned long page_size)
{
	__rdma_umem_block_iter_start(cursor, umem, page_size);
}

HELPER(void, completion_init, struct completion *completion)
{
	init_completion(completion);
}

HELPER(struct net *, initial_net, void)
{
	return &init_net;
}

HELPER(const char *, uts_release, void)
{
	return init_utsname()->release;
}

HELPER(const char *, uts_version, void)
{
	return init_utsname()->version;
}

HELPER(u32, linux_version_code, void)
{
	return LINUX_VERSION_CODE;
}
