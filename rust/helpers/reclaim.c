// SPDX-License-Identifier: GPL-2.0

#include <linux/gfp.h>
#include <linux/memcontrol.h>
#include <linux/sched/mm.h>

HELPER(void *, memcg_get_active, void)
{
	return get_mem_cgroup_from_mm(NULL);
}

/* Modules cannot call cgroup reclaim, but a charge does. This one never invokes the OOM killer. */
HELPER(void, memcg_make_headroom, void *memcg, unsigned int page_count)
{
	struct mem_cgroup *old = set_active_memcg(memcg);
	struct page *page, *next;
	LIST_HEAD(pages);

	while (page_count-- &&
	       (page = alloc_page(GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL | __GFP_NOWARN)))
		list_add(&page->lru, &pages);
	set_active_memcg(old);
	list_for_each_entry_safe(page, next, &pages, lru)
		__free_page(page);
}
