// SPDX-License-Identifier: GPL-2.0
/* Makes COUNT connected QPs, and as many regions, destroys them, and prints the cost of one. */
#include "end.h"

#define DEPTH 128
#define REGION 16384

/* In KiB. Pages that wait on a CPU's own list are free, but MemFree leaves them out. */
static double free_memory(void)
{
	FILE *zones = fopen("/proc/zoneinfo", "r");
	long pages = 0, more;
	char line[128];

	if (!zones)
		err(1, "open /proc/zoneinfo");
	while (fgets(line, sizeof(line), zones))
		if (sscanf(line, " pages free %ld", &more) == 1 || sscanf(line, " count: %ld", &more) == 1)
			pages += more;
	fclose(zones);
	return 4.0 * pages;
}

static void time_qps(const struct end *end, const struct end *peer, void **qps, int count)
{
	double memory = free_memory(), start = now(), seconds;

	for (int i = 0; i < count; i++) {
		qps[i] = create_qp(end, DEPTH, 1, false);
		connect_qp(end, qps[i], peer, 2 + i);
	}
	seconds = now() - start;
	printf("KiB %.2f\n", (memory - free_memory()) / count);
	start = now();
	for (int i = 0; i < count; i++)
		if (ibv_destroy_qp(qps[i]))
			errx(1, "cannot destroy a QP");
	printf("us-qp %.1f\n", (seconds + now() - start) * 1e6 / count);
}

static void time_regions(const struct end *end, void **regions, int count)
{
	static char memory[REGION];
	double start = now();

	for (int i = 0; i < count; i++) {
		regions[i] = ibv_reg_mr(end->pd, memory, REGION, IBV_ACCESS_LOCAL_WRITE);
		if (!regions[i])
			err(1, "register a region");
	}
	for (int i = 0; i < count; i++)
		if (ibv_dereg_mr(regions[i]))
			errx(1, "cannot deregister a region");
	printf("us-mr %.1f\n", (now() - start) * 1e6 / count);
}

int main(int argc, char **argv)
{
	int count = argc == 6 ? atoi(argv[5]) : 0;
	struct end end, peer;
	void **objects;

	if (count < 1)
		errx(2, "usage: DEVICE GID PEER-DEVICE PEER-GID COUNT");
	objects = calloc(count, sizeof(*objects));
	if (!objects)
		err(1, "allocate the list");
	open_end(&end, argv[1], argv[2], 1);
	open_end(&peer, argv[3], argv[4], 1);
	time_qps(&end, &peer, objects, count);
	time_regions(&end, objects, count);
	return 0;
}
