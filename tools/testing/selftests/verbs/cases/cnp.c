// SPDX-License-Identifier: GPL-2.0
/* CNPs for a QP that only responds. The simulator checks the rate that they lead to. */
#include "fixture.h"

#define CNP_OPCODE 0x81
#define CNP_PADDING_SIZE 16

static void inject_cnp(void)
{
	inject(&(struct damage){
		.opcode = CNP_OPCODE,
		.cut_to = BTH_SIZE + CNP_PADDING_SIZE + ICRC_SIZE,
	});
}

static void connect_server_in_rtr(void)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = PORT,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ,
		.ah_attr = route_to(&server, &client.gid),
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = client.qp->qp_num,
		.rq_psn = config.first_psn,
		.max_dest_rd_atomic = config.responder_reads,
	};

	move_to(&server, IBV_QPS_RESET);
	MUST(ibv_modify_qp(server.qp, &attr,
			   IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	MUST(ibv_modify_qp(server.qp, &attr,
			   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			   IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
}

/* Each CNP follows enough packets to halve the rate, so that the last READs depend on the timer. */
static void are_accepted_in_rtr_and_reads_complete(void)
{
	const int cnp_count = 16;
	uint64_t count_before = 0;

	config.buffer_size = 64 * KIB;
	set_up();
	connect_server_in_rtr();
	if (!config.ignore_counters)
		count_before = read_counter(&server, "rcvd_cnp");
	for (int i = 0; i < cnp_count; i++) {
		struct transfer read = plan(&client, IBV_WR_RDMA_READ, 0, 0, config.buffer_size);

		inject_cnp();
		start(&read);
		finish(&read);
	}
	if (!config.ignore_counters)
		EVENTUALLY(read_counter(&server, "rcvd_cnp") == count_before + cnp_count);
}
TEST(are_accepted_in_rtr_and_reads_complete, RC | WIRE_ONLY)
