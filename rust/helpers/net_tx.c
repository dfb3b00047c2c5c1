// SPDX-License-Identifier: GPL-2.0

/* The queues between a sender and its netdev: qdiscs and unresolved neighbours. */

#include <linux/hash.h>
#include <net/neighbour.h>
#include <net/sch_generic.h>

/* Without __GFP_HIGH, which would charge beyond memory.max. */
#define GFP_CHARGED (GFP_NOWAIT | __GFP_ACCOUNT)

/*
 * A socket that only counts the buffers that it owns. It is a UDP socket because the stack reads
 * skb->sk as an inet socket. Each sender has at most one, so it may be charged beyond memory.max.
 */
HELPER(struct sock *, sk_alloc_tx_owner, void)
{
	struct sock *sk = sk_alloc(&init_net, PF_INET, GFP_ATOMIC | __GFP_NOWARN, &udp_prot, true);

	if (sk) {
		sock_init_data(NULL, sk);
		/* Nothing waits for sk_write_space(), so sock_wfree() need not call it. */
		sock_set_flag(sk, SOCK_USE_WRITE_QUEUE);
	}
	return sk;
}

HELPER(void, sk_free_tx_owner, struct sock *sk)
{
	sock_put(sk);
}

static u32 qdisc_backlog_for(struct net_device *dev, struct sk_buff *skb)
{
	u16 index = dev->real_num_tx_queues > 1 ? netdev_pick_tx(dev, skb, NULL) : 0;
	struct netdev_queue *queue = netdev_get_tx_queue(dev, netdev_cap_txqueue(dev, index));
	struct Qdisc *qdisc = rcu_dereference_bh(queue->qdisc);
	u32 qlen, backlog;

	if (!qdisc->enqueue || qdisc_is_empty(qdisc))
		return 0;
	qdisc_qstats_qlen_backlog(qdisc, &qlen, &backlog);
	/* A sum of per-CPU counters can be negative for a moment. */
	return max_t(s32, backlog, 0);
}

struct backlog_search {
	struct sk_buff *skb;
	u32 backlog;
};

static int find_largest_backlog(struct net_device *dev, struct netdev_nested_priv *priv)
{
	struct backlog_search *search = priv->data;

	search->backlog = max(search->backlog, qdisc_backlog_for(dev, search->skb));
	return 0;
}

/* The bytes in the fullest qdisc that a routed buffer can pass, on its netdev or one below. */
HELPER(u32, skb_qdisc_backlog, struct sk_buff *skb)
{
	struct net_device *dev = skb_dst_dev_rcu(skb);
	struct backlog_search search = { skb, qdisc_backlog_for(dev, skb) };
	struct netdev_nested_priv priv = { .data = &search };

	if (!list_empty(&dev->adj_list.lower))
		netdev_walk_all_lower_dev_rcu(dev, find_largest_backlog, &priv);
	return search.backlog;
}

HELPER(u32, dst_dev_hash, const struct dst_entry *dst)
{
	return hash_ptr(dst_dev_rcu(dst), 16);
}

/* Whether the next hop has a link-layer address. If not, this starts to resolve it. */
HELPER(bool, dst_resolve_neighbour, const struct dst_entry *dst, const u8 *ip_header, bool ipv6)
{
	size_t offset = ipv6 ? offsetof(struct ipv6hdr, daddr) : offsetof(struct iphdr, daddr);
	struct neighbour *neighbour;
	struct in6_addr dest = {};
	bool resolved;

	/* A lookup would create entries that the output path does not use. */
	if (dst_dev_rcu(dst)->flags & (IFF_LOOPBACK | IFF_POINTOPOINT | IFF_NOARP))
		return true;
	/* The header need not be aligned. */
	memcpy(&dest, ip_header + offset, ipv6 ? sizeof(struct in6_addr) : sizeof(struct in_addr));
	neighbour = dst_neigh_lookup(dst, &dest);
	if (!neighbour)
		return false;
	resolved = READ_ONCE(neighbour->nud_state) & NUD_VALID || !neigh_event_send(neighbour, NULL);
	neigh_release(neighbour);
	return resolved;
}

/* Like alloc_skb_routed(), but charged to the active memory cgroup. */
HELPER(struct sk_buff *, alloc_skb_charged, struct dst_entry *dst, u32 headroom, u32 size)
{
	struct sk_buff *skb = alloc_skb(headroom + size, GFP_CHARGED);

	if (skb) {
		skb_reserve(skb, headroom);
		skb_dst_set(skb, dst_clone(dst));
	}
	return skb;
}

HELPER(struct page *, alloc_frag_pages_charged, u32 order)
{
	return alloc_pages(GFP_CHARGED | __GFP_COMP | __GFP_ZERO, order);
}
