// SPDX-License-Identifier: GPL-2.0
/*
 * Keeps RC connections from one or more devices busy with RDMA writes, then compares the data. It
 * covers what perftest cannot: odd alignments, the ibv_wr_*() calls, and each connection's share.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "end.h"

#define MAX_SOURCES 8
#define NAP_SECONDS 0.01

struct flow {
	struct end *source;
	struct ibv_qp *qp;
	long posted, done;
};

static int size = 65536, offset, qps = 1, depth = 16, stride = 1;
static double seconds = 1;
static bool extended;

static struct end sources[MAX_SOURCES], target;
static struct flow *flows;
static int source_count, flow_count;

static _Atomic double longest_nap;

/* Stands for another process that wants the CPU now and then. */
static void *nap(void *unused)
{
	for (;;) {
		double start = now(), length;

		usleep(NAP_SECONDS * 1e6);
		length = now() - start;
		if (length > longest_nap)
			longest_nap = length;
	}
	return unused;
}

/* The two ends of a copy are out of line with each other, as well as with pages. */
static char *source_data(const struct end *source)
{
	return (char *)source->mr->addr + offset;
}

static char *target_data(void)
{
	return (char *)target.mr->addr + 2 * offset;
}

static void post(struct flow *flow)
{
	struct ibv_sge sge = { (uintptr_t)source_data(flow->source), size, flow->source->mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = flow - flows,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = ++flow->posted % stride ? 0 : IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)target_data(), target.mr->rkey },
	};
	struct ibv_qp_ex *qp = extended ? ibv_qp_to_qp_ex(flow->qp) : NULL;

	if (qp) {
		ibv_wr_start(qp);
		qp->wr_id = wr.wr_id;
		qp->wr_flags = wr.send_flags;
		ibv_wr_rdma_write(qp, wr.wr.rdma.rkey, wr.wr.rdma.remote_addr);
		ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
	}
	if (qp ? ibv_wr_complete(qp) : ibv_post_send(flow->qp, &wr, &bad))
		errx(1, "cannot post a write");
}

static void refill(struct flow *flow)
{
	while (flow->posted - flow->done < depth)
		post(flow);
}

/* Returns how many writes have completed. */
static int poll_sources(bool go_on)
{
	struct ibv_wc wc[16];
	int writes = 0;

	for (int i = 0; i < source_count; i++)
		for (int polled = poll_end(&sources[i], wc, 16), j = 0; j < polled; j++) {
			struct flow *flow = &flows[wc[j].wr_id];

			flow->done += stride;
			writes += stride;
			if (go_on)
				refill(flow);
		}
	return writes;
}

static void parse_options(int argc, char **argv)
{
	for (int option; (option = getopt(argc, argv, "s:o:q:d:t:x")) != -1;)
		switch (option) {
		case 's': size = atoi(optarg); break;
		case 'o': offset = atoi(optarg); break;
		case 'q': qps = atoi(optarg); break;
		case 'd': depth = atoi(optarg); break;
		case 't': seconds = atof(optarg); break;
		case 'x': extended = true; break;
		default: exit(2);
		}
	source_count = (argc - optind) / 2 - 1;
	if (source_count < 1 || source_count > MAX_SOURCES)
		errx(2, "usage: [-s BYTES] [-o OFFSET] [-q QPS] [-d DEPTH] [-t SECONDS] [-x] "
			"TARGET GID SOURCE GID...");
	/* As in perftest, small writes do not each make a completion. */
	if (size <= 8192 && depth % 4 == 0)
		stride = depth / 4;
}

static void connect_flows(char **names)
{
	flow_count = source_count * qps;
	flows = calloc(flow_count, sizeof(*flows));
	if (!flows)
		err(1, "allocate the flows");
	open_end(&target, names[0], names[1], 1);
	register_region(&target, size + 2 * offset, IBV_ACCESS_REMOTE_WRITE);
	for (int i = 0; i < source_count; i++) {
		open_end(&sources[i], names[2 * i + 2], names[2 * i + 3], qps * depth);
		register_region(&sources[i], size + offset + 8, 0);
		fill_region(&sources[i]);
	}
	for (int i = 0; i < flow_count; i++) {
		flows[i].source = &sources[i / qps];
		flows[i].qp = connect_ends(flows[i].source, &target, depth, 1, extended);
	}
}

int main(int argc, char **argv)
{
	long writes = 0, left = 0, least;
	double start, elapsed = 0;
	pthread_t napper;

	parse_options(argc, argv);
	connect_flows(argv + optind);
	if (pthread_create(&napper, NULL, nap, NULL))
		errx(1, "cannot start a thread");

	puts("#bytes");
	start = now();
	for (int i = 0; i < flow_count; i++)
		refill(&flows[i]);
	/* Many connections leave thousands of finished writes in the CQ, and those count too. */
	for (int polled = 0; elapsed < seconds || polled;) {
		polled = poll_sources(elapsed < seconds);
		writes += polled;
		if (polled)
			elapsed = now() - start;
	}
	printf("seconds %.3f\n", elapsed);

	least = writes;
	for (int i = 0; i < flow_count; i++) {
		least = flows[i].done < least ? flows[i].done : least;
		left += flows[i].posted - flows[i].done;
	}
	while (left > 0)
		left -= poll_sources(false);
	if (memcmp(target_data(), source_data(&sources[0]), size))
		errx(1, "the data is wrong");

	printf("MiB/s %.3f\nmsg/s %.1f\n", writes / elapsed * size / (1 << 20), writes / elapsed);
	printf("%%-least %.1f\n", 100.0 * least * flow_count / writes);
	printf("ms-late %.2f\n", (longest_nap - NAP_SECONDS) * 1e3);
	return 0;
}
