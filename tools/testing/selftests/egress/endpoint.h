/* SPDX-License-Identifier: GPL-2.0 */
/* QPs of any service on a RoCE or EFA device. Each function exits if it fails. */
#ifndef ENDPOINT_H
#define ENDPOINT_H

#include <err.h>
#include <infiniband/verbs.h>
#include <stdbool.h>

#define CHECK(condition) \
	((condition) ? (void)0 : err(1, "%s:%d: %s", __FILE__, __LINE__, #condition))

enum { QUEUE_DEPTH = 64, BUFFER_SIZE = 1 << 20, PROGRESS_TIMEOUT_SECONDS = 10 };

/* A device with one PD and one MR. */
struct endpoint {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	union ibv_gid gid;
	int gid_index;
	bool is_efa;
};

/* A QP, and one destination of its WRs. The QP has a CQ of its own. */
struct sender {
	struct endpoint *endpoint;
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	uint32_t remote_qpn;
	const struct ibv_mr *remote_mr;
};

double get_time(void);

/* `name` is ud, uc or rc. */
enum ibv_qp_type parse_qp_type(const char *name);

/* `specification` is DEVICE:GID_INDEX. */
void open_endpoint(struct endpoint *endpoint, const char *specification);

/* On EFA, IBV_QPT_RC stands for SRD. */
struct sender create_sender(struct endpoint *endpoint, enum ibv_qp_type type, int service_level);

/* Moves the QP to RTS if it is not there yet, and directs later WRs to `gid` and `qpn`. */
void set_destination(struct sender *sender, union ibv_gid gid, uint32_t qpn, int service_level);

void connect_senders(struct sender *a, struct sender *b, int service_level);
void post_send(const struct sender *sender, enum ibv_wr_opcode opcode, uint32_t length);
void post_receive(const struct sender *sender);

/* Returns the number of completions, all of which must be successes. */
int poll_completions(const struct sender *sender);

/* Fails after PROGRESS_TIMEOUT_SECONDS without a completion. */
void wait_for_completions(const struct sender *sender, int count, const char *description);

#endif
