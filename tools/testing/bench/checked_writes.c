// SPDX-License-Identifier: GPL-2.0
/*
 * Times 64 KiB RDMA writes that fill a region, then compares the data. It covers what perftest
 * cannot: gather lists, and on-demand pages that nothing has touched.
 */
#include "end.h"

#define MESSAGE (64 << 10)
#define REGION (16 << 20)
#define MESSAGES (REGION / MESSAGE)
#define DEPTH 16
#define MAX_SGES 32
#define MIN_SECONDS 0.5

static struct ibv_qp *qp;

/* Pieces are gathered last first, so that no two entries of a list can be merged. */
static char *piece_source(const struct end *source, int message, int piece, int sges)
{
	return (char *)source->mr->addr + message * MESSAGE + (sges - 1 - piece) * (MESSAGE / sges);
}

static void post_write(struct end *source, const struct end *target, int message, int sges)
{
	struct ibv_sge list[MAX_SGES];
	struct ibv_send_wr *bad, wr = {
		.sg_list = list,
		.num_sge = sges,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)target->mr->addr + message * MESSAGE, target->mr->rkey },
	};

	for (int piece = 0; piece < sges; piece++)
		list[piece] = (struct ibv_sge){
			.addr = (uintptr_t)piece_source(source, message, piece, sges),
			.length = MESSAGE / sges,
			.lkey = source->mr->lkey,
		};
	if (ibv_post_send(qp, &wr, &bad))
		errx(1, "cannot post a write");
}

/* Returns the seconds that it took. */
static double fill_target(struct end *source, const struct end *target, int sges)
{
	double start = now();
	struct ibv_wc wc;

	for (int posted = 0, done = 0; done < MESSAGES;) {
		while (posted < MESSAGES && posted - done < DEPTH)
			post_write(source, target, posted++, sges);
		done += poll_end(source, &wc, 1);
	}
	return now() - start;
}

static void compare(const struct end *source, const struct end *target, int sges)
{
	const char *written = target->mr->addr;
	const int length = MESSAGE / sges;

	for (int message = 0; message < MESSAGES; message++)
		for (int piece = 0; piece < sges; piece++, written += length)
			if (memcmp(written, piece_source(source, message, piece, sges), length))
				errx(1, "piece %d of message %d is wrong", piece, message);
}

int main(int argc, char **argv)
{
	int sges = argc == 7 ? atoi(argv[5]) : 0, passes = 0;
	struct end source, target;
	double seconds = 0;
	bool pinned, cold;

	if (sges < 1 || sges > MAX_SGES || MESSAGE % sges)
		errx(2, "usage: DEVICE GID TARGET-DEVICE TARGET-GID SGES pinned|odp-cold|odp-warm");
	pinned = !strcmp(argv[6], "pinned");
	cold = !strcmp(argv[6], "odp-cold");

	open_end(&source, argv[1], argv[2], DEPTH);
	open_end(&target, argv[3], argv[4], 1);
	qp = connect_ends(&source, &target, DEPTH, sges, false);
	register_region(&source, REGION, 0);
	register_region(&target, REGION, IBV_ACCESS_REMOTE_WRITE | (pinned ? 0 : IBV_ACCESS_ON_DEMAND));
	fill_region(&source);

	if (!pinned && !cold)
		fill_target(&source, &target, sges);
	for (; seconds < MIN_SECONDS; passes++) {
		/* Also before the first pass: a driver may fault pages in as it registers them. */
		if (cold && madvise(target.mr->addr, REGION, MADV_DONTNEED))
			err(1, "drop the target's pages");
		seconds += fill_target(&source, &target, sges);
	}
	compare(&source, &target, sges);
	printf("MiB/s %.2f\n", passes * (REGION >> 20) / seconds);
	return 0;
}
