// SPDX-License-Identifier: GPL-2.0
/* What sets UD and UC apart: headers, Q_Keys, silent drops, the SQE state and multicast. */
#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <stdio.h>

#include "fixture.h"

#define MULTICAST_QPN 0xffffff
/* The values of enum rdma_network_type, which UCX expects in a completion's sl. */
#define NETWORK_IPV4 2
#define NETWORK_IPV6 3

static void check_grh(const uint8_t *grh, const union ibv_gid *destination)
{
	struct ip6_hdr ipv6;
	struct iphdr ipv4;

	if (uses_ipv4(&client)) {
		memcpy(&ipv4, grh + GRH_SIZE - sizeof(ipv4), sizeof(ipv4));
		CHECK_EQ(ipv4.version, 4);
		CHECK_EQ(ipv4.ihl, 5);
		CHECK_EQ(ipv4.protocol, IPPROTO_UDP);
		CHECK(!memcmp(&ipv4.saddr, client.gid.raw + 12, 4));
		CHECK(!memcmp(&ipv4.daddr, destination->raw + 12, 4));
	} else {
		memcpy(&ipv6, grh, sizeof(ipv6));
		CHECK_EQ(ipv6.ip6_vfc >> 4, 6);
		CHECK_EQ(ipv6.ip6_nxt, IPPROTO_UDP);
		CHECK(!memcmp(&ipv6.ip6_src, &client.gid, 16));
		CHECK(!memcmp(&ipv6.ip6_dst, destination, 16));
	}
}

static struct ibv_wc greet_server(void)
{
	struct transfer send = plan(&client, IBV_WR_SEND, 0, 0, 100);

	return perform(&send);
}

static void grh_allows_a_reply(void)
{
	struct ibv_wc wc;

	set_up();
	wc = greet_server();
	check_grh(server.buffer, &server.gid);
	server.ah = MADE(ibv_create_ah_from_wc(server.pd, &wc, (void *)server.buffer, PORT));
	check_works(&server);
}
TEST(grh_allows_a_reply, UD | ALSO_IPV6)

static void sl_gives_the_ip_version(void)
{
	set_up();
	CHECK_EQ(greet_server().sl, uses_ipv4(&client) ? NETWORK_IPV4 : NETWORK_IPV6);
}
TEST(sl_gives_the_ip_version, UD | ALSO_IPV6)

/* The request succeeds, as far as its sender can tell, and has no effect. */
static void expect_dropped(struct transfer *transfer)
{
	post_request(transfer);
	expect_sent(transfer);
	linger();
	expect_empty(server.recv_cq);
	verify_memory();
}

static void wrong_qkey_is_dropped(void)
{
	struct transfer send;

	set_up();
	send = plan(&client, IBV_WR_SEND, 0, 0, 100);
	post_receive(&send);
	send.qkey = QKEY + 1;
	expect_dropped(&send);
	/* The top bit asks for the sending QP's own Q_Key. */
	send.qkey = 0x80000000;
	post_request(&send);
	finish(&send);
}
TEST(wrong_qkey_is_dropped, UD)

static void message_without_receive_is_dropped(void)
{
	struct transfer send;

	set_up();
	send = plan(&client, IBV_WR_SEND, 0, 0, fitting(3000));
	expect_dropped(&send);
	check_works(&client);
}
TEST(message_without_receive_is_dropped, UNRELIABLE)

static void write_with_wrong_rkey_is_dropped(void)
{
	struct transfer write;

	set_up();
	write = plan(&client, IBV_WR_RDMA_WRITE, 0, 0, 3000);
	write.remote.entry[0].lkey ^= 1;
	expect_dropped(&write);
	check_works(&client);
}
TEST(write_with_wrong_rkey_is_dropped, UC)

static void short_receive_fails_alone(void)
{
	struct transfer send;

	set_up();
	send = plan(&client, IBV_WR_SEND, 0, 0, 100);
	send.remote.entry[0].length--;
	start(&send);
	expect_sent(&send);
	expect_completion(server.recv_cq, send.receive_id, IBV_WC_LOC_LEN_ERR);
	accept_contents(server.buffer, send.remote.entry[0].length);
	check_works(&client);
}
TEST(short_receive_fails_alone, UD)

static void send_above_mtu_fails(void)
{
	struct transfer send;

	set_up();
	send = plan(&client, IBV_WR_SEND, 0, 0, MTU + 1);
	start(&send);
	expect_completion(client.send_cq, send.id, IBV_WC_LOC_LEN_ERR);
	EVENTUALLY(state_of(&client) == IBV_QPS_SQE);
}
TEST(send_above_mtu_fails, UD)

static void send_error_stops_only_the_send_queue(void)
{
	struct transfer bad, later, incoming;

	set_up();
	incoming = plan(&server, IBV_WR_SEND, 0, PAGE, 100);
	bad = plan(&client, IBV_WR_SEND, 0, 0, 100);
	later = plan(&client, IBV_WR_SEND, 0, 0, 100);
	bad.local.entry[0].lkey ^= 1;
	post_receive(&incoming);
	post_request(&bad);
	post_request(&later);
	expect_completion(client.send_cq, bad.id, IBV_WC_LOC_PROT_ERR);
	expect_completion(client.send_cq, later.id, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(state_of(&client), IBV_QPS_SQE);
	post_request(&incoming);
	finish(&incoming);
	move_to(&client, IBV_QPS_RTS);
	check_works(&client);
}
TEST(send_error_stops_only_the_send_queue, UNRELIABLE)

/* Points the client's address handle at a group. */
static union ibv_gid address_group(void)
{
	struct ibv_ah_attr route;
	union ibv_gid group;

	inet_pton(AF_INET6, uses_ipv4(&client) ? "::ffff:233.252.0.1" : "ff0e::db8:0:1", &group);
	route = route_to(&client, &group);
	client.ah = MADE(ibv_create_ah(client.pd, &route));
	return group;
}

static void multicast_reaches_those_attached(void)
{
	struct transfer first, second;
	union ibv_gid group;

	set_up();
	first = plan(&client, IBV_WR_SEND_WITH_IMM, 0, 0, 333);
	first.remote_qpn = MULTICAST_QPN;
	second = first;
	second.to = another_connection(&server);
	second.remote.entry[0].addr += PAGE;
	group = address_group();
	MUST(ibv_attach_mcast(first.to->qp, &group, 0));
	MUST(ibv_attach_mcast(second.to->qp, &group, 0));

	post_receive(&second);
	start(&first);
	finish(&first);
	expect_arrived(&second);
	check_grh(server.buffer, &group);
	verify_memory();

	MUST(ibv_detach_mcast(first.to->qp, &group, 0));
	first.local.entry[0].addr = second.local.entry[0].addr += 500;
	post_receive(&first);
	perform(&second);
	linger();
}
TEST(multicast_reaches_those_attached, UD | ALSO_IPV6)

static bool namespace_is_member(const union ibv_gid *group)
{
	bool ipv4 = uses_ipv4(&server), found = false;
	FILE *table = MADE(fopen(ipv4 ? "/proc/net/igmp" : "/proc/net/igmp6", "r"));
	char wanted[33], line[200];
	uint32_t address;

	memcpy(&address, group->raw + 12, sizeof(address));
	if (ipv4)
		sprintf(wanted, "%08X", address);
	else
		sprintf(wanted, "%016lx%016lx", be64toh(group->global.subnet_prefix),
			be64toh(group->global.interface_id));
	while (fgets(line, sizeof(line), table))
		found |= !!strstr(line, wanted);
	fclose(table);
	return found;
}

static void attaching_joins_the_ip_group(void)
{
	struct endpoint *other;
	union ibv_gid group;

	set_up();
	other = another_connection(&server);
	group = address_group();
	enter_namespace(&server_host);
	EVENTUALLY(!namespace_is_member(&group));
	MUST(ibv_attach_mcast(server.qp, &group, 0));
	MUST(ibv_attach_mcast(other->qp, &group, 0));
	CHECK(namespace_is_member(&group));
	MUST(ibv_detach_mcast(server.qp, &group, 0));
	CHECK(namespace_is_member(&group));
	MUST(ibv_detach_mcast(other->qp, &group, 0));
	EVENTUALLY(!namespace_is_member(&group));
	CHECK_EQ(ibv_detach_mcast(other->qp, &group, 0), EINVAL);
}
TEST(attaching_joins_the_ip_group, UD | ALSO_IPV6)
