// SPDX-License-Identifier: GPL-2.0
/* SRD's state for each peer is allocated on the data path, within the owner's memory.max. */
#include <stdio.h>
#include <sys/mman.h>

#include "fixture.h"

#define CGROUP_ROOT "/sys/fs/cgroup/"
#define CGROUP CGROUP_ROOT "verbs_test/"
/* Each takes at least 4 KiB. */
#define PEER_COUNT 512
#define RECLAIMABLE_SIZE (8 * MIB)

static void write_number(const char *path, int64_t value)
{
	FILE *file = MADE(fopen(path, "w"));

	fprintf(file, "%ld", value);
	MUST(fclose(file));
}

static int64_t read_memory_usage(void)
{
	FILE *file = MADE(fopen(CGROUP "memory.current", "r"));
	int64_t usage;

	CHECK_EQ(fscanf(file, "%ld", &usage), 1);
	fclose(file);
	return usage;
}

/* The cgroup is at its limit, but has memory that can be reclaimed. */
static void new_peers_stay_within_the_limit(void)
{
	int64_t limit, usage;

	join_new_cgroup();
	set_up();
	CHECK(mmap(NULL, RECLAIMABLE_SIZE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE,
		   -1, 0) != MAP_FAILED);
	/* Otherwise this process's own allocations would cause the reclaim. */
	write_number(CGROUP_ROOT "cgroup.procs", 0);
	limit = read_memory_usage();
	write_number(CGROUP "memory.max", limit);
	for (int i = 1; i <= PEER_COUNT; i++) {
		struct transfer send = plan(&client, IBV_WR_SEND, 0, 0, 8);

		/* No such QP exists, which the server's device answers. */
		send.remote_qpn = (uint16_t)(send.remote_qpn + i);
		post_request(&send);
		expect_completion(client.send_cq, send.id, IBV_WC_REM_INV_RD_REQ_ERR);
	}
	check_works(&client);
	usage = read_memory_usage();
	note("memory.current is %ld, and memory.max %ld", usage, limit);
	CHECK(usage <= limit + CHARGE_SLACK);
}
TEST(new_peers_stay_within_the_limit, SRD | WIRE_ONLY | SLOW)
