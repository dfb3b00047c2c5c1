// SPDX-License-Identifier: GPL-2.0
/* The port's counters follow the traffic, and show which path it took. */
#include "fixture.h"

#define PACKETS 10

/* By how much a write of PACKETS packets raises the counter. */
static uint64_t rise_of(const struct endpoint *end, const char *counter)
{
	struct transfer write = plan(&client, IBV_WR_RDMA_WRITE, 0, 0, PACKETS * MTU);
	uint64_t before = read_counter(end, counter);

	perform(&write);
	return read_counter(end, counter) - before;
}

static void traffic(void)
{
	set_up();
	if (path_is_direct()) {
		CHECK(rise_of(&client, "direct_pkts") > 0);
		CHECK_EQ(rise_of(&client, "sent_pkts"), 0);
		return;
	}
	CHECK(rise_of(&client, "sent_pkts") >= PACKETS);
	CHECK(rise_of(&server, "rcvd_pkts") >= PACKETS);
	CHECK(rise_of(&client, "sent_bytes") > PACKETS * MTU);
	CHECK(rise_of(&server, "rcvd_bytes") > PACKETS * MTU);
	CHECK_EQ(rise_of(&client, "direct_pkts"), 0);
}
TEST(traffic, RC | ALSO_IPV6)

static void only_cold_pages_fault(void)
{
	config.registration = EXPLICIT_ODP;
	config.backing = PRIVATE_FILE;
	set_up();
	CHECK(rise_of(&server, "odp_faults") > 0);
	CHECK_EQ(rise_of(&server, "odp_faults"), 0);
}
TEST(only_cold_pages_fault, RC)
