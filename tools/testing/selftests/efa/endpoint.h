/* SPDX-License-Identifier: GPL-2.0 */
/* An SRD queue pair with one completion queue and one region, on libefa. */
#ifndef ENDPOINT_H
#define ENDPOINT_H

#include <infiniband/efadv.h>
#include <stdbool.h>

#define DEPTH 1024
#ifndef CQ_ENTRIES
#define CQ_ENTRIES 64
#endif
#define QKEY 0x1234
#define SLOTS 1024
#define SLOT_SIZE 8192

struct options {
	bool unsolicited;
	bool channel;
	/* Fail at once for want of a receive, where the default is to wait for ever. */
	bool impatient;
};

struct endpoint {
	struct options options;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq_ex *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_ah *ah;
	struct endpoint *peer;
	unsigned char (*slots)[SLOT_SIZE];
};

struct completion {
	uint64_t id;
	enum ibv_wc_status status;
	enum ibv_wc_opcode opcode;
	uint32_t vendor_err, len, immediate;
	bool unsolicited;
};

void open_endpoint(struct endpoint *end, const char *device, struct options options);
void join(struct endpoint *a, struct endpoint *b);
void set_state(struct endpoint *end, enum ibv_qp_state state);
void make_ready(struct endpoint *end);

/* Request `id` has that as its immediate, and uses slot `id % SLOTS` on both sides. */
void post(struct endpoint *end, enum ibv_wr_opcode opcode, uint32_t id, uint32_t len);
void post_receive(struct endpoint *end, uint32_t id, unsigned int slot);

/* Polls until the queue is empty, which leaves the doorbell alone, or `room` are taken. */
int drain(struct endpoint *end, struct completion *into, int room);
struct completion await(struct endpoint *end);

#endif
