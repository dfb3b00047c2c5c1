// SPDX-License-Identifier: GPL-2.0

#include <linux/ethtool.h>
#include <linux/if_arp.h>
#include <linux/if_vlan.h>
#include <linux/igmp.h>
#include <linux/inetdevice.h>
#include <linux/netdevice.h>
#include <net/addrconf.h>
#include <net/ip.h>
#include <net/ip6_checksum.h>
#include <net/ip6_fib.h>
#include <net/ipv6.h>
#include <net/l3mdev.h>
#include <net/route.h>
#include <net/sock_reuseport.h>
#include <net/udp.h>

#include "net_tx.c"

CONSTANT(u16, AF_INET);
CONSTANT(u16, AF_INET6);
CONSTANT(int, SOCK_DGRAM);
CONSTANT(int, SOL_IP);
CONSTANT(int, SOL_IPV6);
CONSTANT(int, SOL_UDP);
CONSTANT(int, IPV6_V6ONLY);
CONSTANT(int, IP_MULTICAST_ALL);
CONSTANT(int, IPV6_MULTICAST_ALL);
CONSTANT(int, IP_ADD_MEMBERSHIP);
CONSTANT(int, IPV6_ADD_MEMBERSHIP);
CONSTANT(int, UDP_GRO);
CONSTANT(int, UDP_NO_CHECK6_RX);
CONSTANT(u16, UDP_MAX_SEGMENTS);
CONSTANT(u32, MAX_SKB_FRAGS);

/* Network devices and namespaces. */

HELPER(void, dev_hold, struct net_device *dev)
{
	dev_hold(dev);
}

HELPER(void, dev_put, struct net_device *dev)
{
	dev_put(dev);
}

HELPER(struct net *, dev_get_net, struct net_device *dev)
{
	guard(rcu)();
	return maybe_get_net(dev_net_rcu(dev));
}

HELPER(u32, dev_ifindex, const struct net_device *dev)
{
	return READ_ONCE(dev->ifindex);
}

HELPER(bool, dev_first_address, const struct net_device *dev, u8 *address)
{
	struct in_ifaddr *ifa = NULL;
	struct inet6_ifaddr *ifa6;
	struct in_device *in_dev;
	struct inet6_dev *in6_dev;
	struct in6_addr mapped;

	guard(rcu)();
	in_dev = __in_dev_get_rcu(dev);
	if (in_dev)
		ifa = rcu_dereference(in_dev->ifa_list);
	if (ifa) {
		ipv6_addr_set_v4mapped(ifa->ifa_local, &mapped);
		memcpy(address, &mapped, sizeof(mapped));
		return true;
	}

	in6_dev = __in6_dev_get(dev);
	if (!in6_dev)
		return false;
	list_for_each_entry_rcu(ifa6, &in6_dev->addr_list, if_list) {
		if (READ_ONCE(ifa6->flags) & (IFA_F_TEMPORARY | IFA_F_DADFAILED))
			continue;
		memcpy(address, &ifa6->addr, sizeof(ifa6->addr));
		return true;
	}
	return false;
}

HELPER(u32, dev_mtu, const struct net_device *dev)
{
	return READ_ONCE(dev->mtu);
}

HELPER(bool, dev_is_infiniband, const struct net_device *dev)
{
	return READ_ONCE(dev->type) == ARPHRD_INFINIBAND;
}

HELPER(bool, dev_carries_ip, const struct net_device *dev)
{
	switch (READ_ONCE(dev->type)) {
	case ARPHRD_CAN:
	case ARPHRD_MCTP:
	case ARPHRD_IEEE80211_PRISM:
	case ARPHRD_IEEE80211_RADIOTAP:
	case ARPHRD_IEEE802154:
	case ARPHRD_IEEE802154_MONITOR:
	case ARPHRD_PHONET:
	case ARPHRD_PHONET_PIPE:
	case ARPHRD_CAIF:
	case ARPHRD_NETLINK:
	case ARPHRD_VSOCKMON:
		return false;
	default:
		return true;
	}
}

HELPER(u32, l3mdev_master_ifindex, struct net_device *dev)
{
	return l3mdev_master_ifindex(dev);
}

HELPER(bool, dev_is_up, const struct net_device *dev)
{
	return READ_ONCE(dev->flags) & IFF_UP;
}

HELPER(bool, dev_is_registered, const struct net_device *dev)
{
	return READ_ONCE(dev->reg_state) == NETREG_REGISTERED;
}

HELPER(bool, dev_reports_speed, const struct net_device *dev)
{
	return dev->ethtool_ops->get_link_ksettings;
}

HELPER(int, dev_vlan_id, const struct net_device *dev)
{
	return is_vlan_dev(dev) ? vlan_dev_vlan_id(dev) : -1;
}

HELPER(struct net_device *, dev_below_vlans, struct net_device *dev)
{
	return is_vlan_dev(dev) ? vlan_dev_real_dev(dev) : dev;
}

HELPER(bool, dev_carries, struct net_device *dev, struct net_device *upper)
{
	guard(rcu)();
	return dev == upper || netdev_has_upper_dev_all_rcu(dev, upper);
}

HELPER(bool, dev_ether_addr, const struct net_device *dev, u8 *address)
{
	memcpy(address, dev->dev_addr, ETH_ALEN);
	return dev->addr_len == ETH_ALEN && !is_zero_ether_addr(address);
}

HELPER(struct net_device *, netdev_notifier_info_to_dev, void *info)
{
	return netdev_notifier_info_to_dev(info);
}

static BLOCKING_NOTIFIER_HEAD(netdev_watches);

static int netdev_relay_event(struct notifier_block *block, unsigned long event, void *info)
{
	return blocking_notifier_call_chain(&netdev_watches, event, info);
}

static struct notifier_block netdev_relay = { .notifier_call = netdev_relay_event };

HELPER(int, netdev_relay_start, void)
{
	return register_netdevice_notifier(&netdev_relay);
}

HELPER(void, netdev_relay_stop, void)
{
	unregister_netdevice_notifier(&netdev_relay);
}

HELPER(int, netdev_relay_add, struct notifier_block *block)
{
	return blocking_notifier_chain_register(&netdev_watches, block);
}

HELPER(void, netdev_relay_remove, struct notifier_block *block)
{
	blocking_notifier_chain_unregister(&netdev_watches, block);
}

HELPER(void, get_net, struct net *net)
{
	get_net(net);
}

HELPER(void, put_net, struct net *net)
{
	put_net(net);
}

HELPER(u64, net_cookie, const struct net *net)
{
	return net->net_cookie;
}

/* Sockets. */

/* An IPv4 address is given as mapped to IPv6. */
HELPER(int, sock_bind_to, struct socket *sock, const u8 *address, u16 port, u32 ifindex)
{
	struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) };
	struct sockaddr_in ipv4 = { .sin_family = AF_INET, .sin_port = htons(port) };
	int error = sock_bindtoindex(sock->sk, ifindex, true);

	if (error)
		return error;
	inet_set_bit(FREEBIND, sock->sk);
	memcpy(&ipv6.sin6_addr, address, sizeof(ipv6.sin6_addr));
	ipv4.sin_addr.s_addr = ipv6.sin6_addr.s6_addr32[3];
	if (sock->sk->sk_family == AF_INET6)
		return kernel_bind(sock, (struct sockaddr_unsized *)&ipv6, sizeof(ipv6));
	return kernel_bind(sock, (struct sockaddr_unsized *)&ipv4, sizeof(ipv4));
}

HELPER(void, udp_accept_gso, struct sock *sk)
{
	udp_set_bit(ACCEPT_L4, sk);
}

HELPER(int, sock_set_option, struct socket *sock, int level, int name, const u8 *value, u32 size)
{
	return sock->ops->setsockopt(sock, level, name, KERNEL_SOCKPTR((void *)value), size);
}

HELPER(void, sock_share_port, struct sock *sk)
{
	/* Sharing needs one owner, and both users and workers open these sockets. */
	WRITE_ONCE(sk->sk_uid, GLOBAL_ROOT_UID);
	sock_set_reuseport(sk);
}

HELPER(void, reuseport_detach_sock, struct sock *sk)
{
	reuseport_detach_sock(sk);
}

HELPER(struct sock *, sock_sk, struct socket *sock)
{
	return sock->sk;
}

HELPER(struct net *, sock_net, const struct sock *sk)
{
	return sock_net(sk);
}

HELPER(void, sk_set_receiver, struct sock *sk, void (*data_ready)(struct sock *), void *data,
       int buffer)
{
	sk->sk_user_data = data;
	sk->sk_data_ready = data_ready;
	sk->sk_rcvbuf = buffer;
	sk->sk_allocation = GFP_ATOMIC;
#ifdef CONFIG_NET_RX_BUSY_POLL
	sk->sk_ll_usec = 0;
#endif
}

HELPER(void *, sk_user_data, struct sock *sk)
{
	return sk->sk_user_data;
}

HELPER(u32, sk_wmem_alloc_get, const struct sock *sk)
{
	return sk_wmem_alloc_get(sk);
}

/* Received datagrams. */

HELPER(struct sk_buff *, skb_recv_udp, struct sock *sk)
{
	int err;
	struct sk_buff *skb = skb_recv_udp(sk, MSG_DONTWAIT, &err);

	if (!skb)
		return NULL;
	/* UDP's queue used the field as scratch space. */
	skb->dev = NULL;
	/* The socket lookup has seen through a VRF or the loopback netdev, which skb_iif names. */
	if (sk->sk_bound_dev_if)
		skb->skb_iif = sk->sk_bound_dev_if;
	return skb;
}

HELPER(bool, udp_checksum_is_bad, struct sk_buff *skb)
{
	return udp_lib_checksum_complete(skb);
}

HELPER(void, consume_skb, struct sk_buff *skb)
{
	consume_skb(skb);
}

HELPER(const u8 *, skb_network_header, const struct sk_buff *skb)
{
	return skb_network_header(skb);
}

HELPER(u32, skb_ingress, const struct sk_buff *skb)
{
	return skb->skb_iif;
}

HELPER(bool, skb_source_mac, const struct sk_buff *skb, u8 *address)
{
	if (!skb_mac_header_was_set(skb) || skb_mac_header_len(skb) < ETH_HLEN)
		return false;
	memcpy(address, eth_hdr(skb)->h_source, ETH_ALEN);
	return true;
}

HELPER(u32, skb_gso_size, const struct sk_buff *skb)
{
	return skb_shinfo(skb)->gso_size;
}

HELPER(bool, skb_has_shared_frag, const struct sk_buff *skb)
{
	return skb_has_shared_frag(skb);
}

/* Routes. */

HELPER(struct dst_entry *, ip_route_udp, struct net *net, const u8 *source, const u8 *dest,
       u32 ifindex, u8 tos, u16 port)
{
	struct flowi4 flow = {
		.flowi4_oif = ifindex,
		.flowi4_dscp = inet_dsfield_to_dscp(tos),
		.flowi4_proto = IPPROTO_UDP,
		.fl4_dport = htons(port),
	};

	memcpy(&flow.saddr, source, sizeof(flow.saddr));
	memcpy(&flow.daddr, dest, sizeof(flow.daddr));
	return (struct dst_entry *)ip_route_output_key(net, &flow);
}

HELPER(struct dst_entry *, ip6_route_udp, struct net *net, const u8 *source, const u8 *dest,
       u32 ifindex, u8 tos, u16 port)
{
	struct flowi6 flow = {
		.flowi6_oif = ifindex,
		.flowlabel = ip6_make_flowinfo(tos, 0),
		.flowi6_proto = IPPROTO_UDP,
		.fl6_dport = htons(port),
	};

	memcpy(&flow.saddr, source, sizeof(flow.saddr));
	memcpy(&flow.daddr, dest, sizeof(flow.daddr));
	return ip6_dst_lookup_flow(net, NULL, &flow, NULL);
}

HELPER(u32, dst_cookie, struct dst_entry *dst)
{
	return dst->ops->family == AF_INET6 ? rt6_get_cookie(dst_rt6_info(dst)) : 0;
}

HELPER(bool, dst_is_current, struct dst_entry *dst, u32 cookie)
{
	return !READ_ONCE(dst->obsolete) || dst->ops->check(dst, cookie);
}

/* A VRF's netdev is its loopback netdev. */
HELPER(bool, dst_is_loopback, const struct dst_entry *dst, u32 vrf)
{
	return dst_dev_rcu(dst)->ifindex == (vrf ?: LOOPBACK_IFINDEX);
}

HELPER(u32, l3mdev_master_ifindex_by_index, struct net *net, u32 ifindex)
{
	return l3mdev_master_ifindex_by_index(net, ifindex);
}

HELPER(bool, dst_segments_in_hardware, const struct dst_entry *dst)
{
	const struct net_device *dev = dst_dev_rcu(dst);

	return dev->dev.parent && (READ_ONCE(dev->features) & NETIF_F_GSO_UDP_L4);
}

HELPER(u32, dst_headroom, const struct dst_entry *dst)
{
	return LL_RESERVED_SPACE(dst_dev_rcu(dst)) + dst->header_len;
}

/* Datagrams to send. */

/* From the caches of this CPU, so with bottom halves disabled. */
HELPER(struct sk_buff *, alloc_skb_routed, struct dst_entry *dst, u32 headroom, u32 size)
{
	u32 whole = SKB_HEAD_ALIGN(headroom + size);
	void *head = napi_alloc_frag(whole);
	struct sk_buff *skb;

	if (!head)
		return NULL;
	skb = napi_build_skb(head, whole);
	if (!skb) {
		skb_free_frag(head);
		return NULL;
	}
	skb_reserve(skb, headroom);
	skb_dst_set(skb, dst_clone(dst));
	return skb;
}

HELPER(u32, skb_append_frag, struct sk_buff *skb, struct page *page, u32 offset, u32 size)
{
	int frags = skb_shinfo(skb)->nr_frags;

	if (skb_can_coalesce(skb, frags, page, offset)) {
		skb_frag_size_add(&skb_shinfo(skb)->frags[frags - 1], size);
	} else {
		get_page(page);
		skb_fill_page_desc(skb, frags, page, offset, size);
	}
	skb_len_add(skb, size);
	return skb_shinfo(skb)->nr_frags;
}

/* Keeps a flow on one transmit queue, whichever CPU sends it. */
HELPER(void, skb_set_flow, struct sk_buff *skb, u32 hash, u32 priority)
{
	skb->priority = priority;
	skb_set_hash(skb, hash ?: 1, PKT_HASH_TYPE_L4);
#ifdef CONFIG_XPS
	skb->sender_cpu = reciprocal_scale(hash, nr_cpu_ids) + 1;
#endif
}

/*
 * Completes the IP and UDP headers that the buffer starts with. Even a lone datagram gets a
 * checksum: one without would overtake those that GRO is holding at the receiver.
 */
HELPER(void, skb_set_udp_headers, struct sk_buff *skb, u32 ip_size, u16 size, u16 segments)
{
	u32 len = skb->len - ip_size;
	struct udphdr *udp;

	skb_reset_network_header(skb);
	skb_set_transport_header(skb, ip_size);
	udp = udp_hdr(skb);
	udp->len = htons(len);
	if (segments > 1) {
		skb_shinfo(skb)->gso_type = SKB_GSO_UDP_L4;
		skb_shinfo(skb)->gso_size = size;
		skb_shinfo(skb)->gso_segs = segments;
	}
	skb->ip_summed = CHECKSUM_PARTIAL;
	skb->csum_start = skb_transport_header(skb) - skb->head;
	skb->csum_offset = offsetof(struct udphdr, check);
	if (ip_hdr(skb)->version == 6)
		udp->check = ~udp_v6_check(len, &ipv6_hdr(skb)->saddr, &ipv6_hdr(skb)->daddr, 0);
	else
		udp->check = ~udp_v4_check(len, ip_hdr(skb)->saddr, ip_hdr(skb)->daddr, 0);
}
