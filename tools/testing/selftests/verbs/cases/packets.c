// SPDX-License-Identifier: GPL-2.0
/* Packets from a raw socket in the client's namespace: bad ones are dropped and counted. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "fixture.h"

/* Shows that each of the bad packets is dropped for its one fault. */
static void undamaged_is_delivered(void)
{
	struct transfer send;

	set_up();
	send = plan(&client, IBV_WR_SEND, 0, 0, DATA_SIZE);
	post_receive(&send);
	inject(&(struct damage){});
	expect_arrived(&send);
}
TEST(undamaged_is_delivered, ANY | SRD | WIRE_ONLY | ALSO_IPV6)

static const struct bad_packet {
	const char *name;
	unsigned int transports;
	const char *counter;
	struct damage damage;
} bad_packets[] = {
	{ "one_byte", RC, "malformed_pkts", { .cut_to = 1 } },
	{ "no_room_for_icrc", RC, "malformed_pkts", { .cut_to = BTH_SIZE + ICRC_SIZE - 1 } },
	{ "truncated_reth", RC, "malformed_pkts",
	  { .opcode = WRITE_ONLY, .cut_to = BTH_SIZE + 8 + ICRC_SIZE } },
	{ "truncated_deth", UD, "malformed_pkts",
	  { .cut_to = BTH_SIZE + DETH_SIZE / 2 + ICRC_SIZE } },
	{ "padding_without_data", RC, "malformed_pkts",
	  { .bth_flags = 3 << 4, .cut_to = BTH_SIZE + ICRC_SIZE } },
	{ "unknown_version", RC, "malformed_pkts", { .bth_flags = 1 } },
	{ "unknown_opcode", RC | UD, "malformed_pkts", { .opcode = RESERVED } },
	{ "wrong_icrc", RC | UD, "icrc_err", { .icrc_flip = 1 } },
	{ "wrong_pkey", RC | UD, "bad_pkey", { .pkey = 0x9234 } },
	{ "wrong_qkey", UD, "bad_qkey", { .qkey_flip = 1 } },
	{ "unknown_qp", RC, "unknown_qp", { .qpn = 0xabcdef } },
	{ "wrong_source", CONNECTED, "wrong_address", { .source_flip = 0x40 } },
	{ "one_byte", SRD, "rx_malformed", { .cut_to = 1 } },
	{ "truncated_data", SRD, "rx_malformed", { .cut_to = 60 } },
	{ "unknown_kind", SRD, "rx_malformed", { .opcode = RESERVED } },
	{ "wrong_crc", SRD, "rx_crc_err", { .icrc_flip = 1 } },
	{ "wrong_qkey", SRD, "rx_drops", { .qkey_flip = 1 } },
};

static void dropped(const struct bad_packet *bad)
{
	struct transfer send;
	uint64_t before = 0;

	set_up();
	send = plan(&client, IBV_WR_SEND, PAGE, 0, 100);
	post_receive(&send);
	if (!config.ignore_counters)
		before = read_counter(&server, bad->counter);
	inject(&bad->damage);
	if (config.ignore_counters)
		linger();
	else
		EVENTUALLY(read_counter(&server, bad->counter) == before + 1);
	expect_empty(server.recv_cq);
	post_request(&send);
	finish(&send);
}
TEST_EACH(dropped, bad_packets, ANY | SRD | WIRE_ONLY | ALSO_IPV6)

/* The packets that have reached IP's users in a namespace. */
static uint64_t delivered_in(char *netns)
{
	uint64_t count;
	FILE *snmp;

	enter_namespace(&(struct host){ .netns = netns });
	snmp = MADE(fopen("/proc/thread-self/net/snmp", "r"));
	CHECK_EQ(fscanf(snmp, "%*[^\n] Ip: %*u %*u %*u %*u %*u %*u %*u %*u %lu", &count), 1);
	fclose(snmp);
	return count;
}

/* run.sh makes these namespaces. */
static const struct stranger {
	const char *name;
	unsigned int transports;
	char *from, *to;
} strangers[] = {
	/* It has a link of its own to the server's namespace. */
	{ "other_netdev", ANY | SRD, "side", "server" },
	/* It has the server's address, and a device. */
	{ "other_namespace", ANY | SRD, "twin", "twin" },
};

/* The packet itself is flawless. */
static void stranger_is_ignored(const struct stranger *stranger)
{
	struct transfer send;
	uint64_t before;

	set_up();
	send = plan(&client, IBV_WR_SEND, 0, 0, DATA_SIZE);
	post_receive(&send);
	before = delivered_in(stranger->to);
	inject_through(raw_socket_in(stranger->from), &(struct damage){});
	EVENTUALLY(delivered_in(stranger->to) > before);
	linger();
	expect_empty(server.recv_cq);
	inject(&(struct damage){});
	expect_arrived(&send);
}
TEST_EACH(stranger_is_ignored, strangers, ANY | SRD | WIRE_ONLY)

/* More than the 6,144 flows that a queue pair of soft_efa keeps for one address. */
#define FLOOD 6500

/* Each opcode and each kind of damage in turn, and then valid packets of ever new flows. */
static void flood(int raw, uint32_t first_flow)
{
	for (uint32_t i = 0; i < FLOOD / 10; i++) {
		inject_through(raw, &(struct damage){ .opcode = i });
		inject_through(raw, &bad_packets[i % ARRAY_SIZE(bad_packets)].damage);
	}
	for (uint32_t i = 0; config.type == QPT_SRD && i < FLOOD; i++)
		inject_through(raw, &(struct damage){ .flow = first_flow + i });
	linger();
}

static void flood_fills_neither_log_nor_memory(void)
{
	int log = open("/dev/kmsg", O_RDONLY | O_NONBLOCK), lines = 0, raw;
	char line[2048] = "";
	int64_t charged;

	join_new_cgroup();
	set_up();
	CHECK(lseek(log, 0, SEEK_END) >= 0);
	raw = raw_socket_in(client_host.netns);
	flood(raw, 0);
	charged = charged_kernel_memory();
	flood(raw, FLOOD);
	CHECK(charged_kernel_memory() < charged + CHARGE_SLACK);
	while (read(log, line, sizeof(line) - 1) > 0)
		lines++;
	/* The rest of the kernel may have something to say. */
	note("the last is %s", line);
	CHECK(lines < 5);
	check_works(another_connection(&client));
}
TEST(flood_fills_neither_log_nor_memory, ANY | SRD | WIRE_ONLY | SLOW)
