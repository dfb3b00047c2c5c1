// SPDX-License-Identifier: GPL-2.0
/*
 * Sends messages from one device to another, by RC or on EFA by SRD, with the mistake that the
 * options ask for, and prints the status of the last one.
 */
#include <arpa/inet.h>
#include <err.h>
#include <infiniband/efadv.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define USAGE "usage: provoke [OPTION...] CLIENT-DEVICE GID-INDEX SERVER-DEVICE GID-INDEX\n"	\
	"  -w          RDMA WRITE, and not SEND\n"						\
	"  -s BYTES    the length of a message\n"						\
	"  -n COUNT    the number of messages\n"						\
	"  -k          use a wrong rkey\n"							\
	"  -r          post no receive\n"							\
	"  -m CODE     the client's path MTU, as an enum ibv_mtu\n"				\
	"  -M CODE     the server's\n"								\
	"  -g INDEX    send from this GID, and not from the one that the server was told\n"	\
	"  -a GID      send to this GID, and not to the server's\n"				\
	"  -x COMMAND  run this while the queue pairs still exist"

#define MUST(condition) ((condition) ? (void)0 : err(2, "%s", #condition))

#define QKEY 0x1234
#define FIRST_PSN 1000
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

struct end {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_ah *ah;
	union ibv_gid gid;
	int gid_index;
	enum ibv_mtu mtu;
	bool efa;
};

static void open_end(struct end *end, const char *name, const char *gid_index, size_t size)
{
	struct ibv_device **device = ibv_get_device_list(NULL);
	struct efadv_device_attr efa;
	struct ibv_context *context;

	while (device && *device && strcmp(ibv_get_device_name(*device), name))
		device++;
	MUST(device && *device && (context = ibv_open_device(*device)));
	end->efa = !efadv_query_device(context, &efa, sizeof(efa));
	end->gid_index = atoi(gid_index);
	MUST(!ibv_query_gid(context, 1, end->gid_index, &end->gid));
	MUST(end->pd = ibv_alloc_pd(context));
	MUST(end->cq = ibv_create_cq(context, 256, NULL, NULL, 0));
	MUST(end->mr = ibv_reg_mr(end->pd, calloc(1, size), size, ACCESS));

	struct ibv_qp_init_attr_ex attr = {
		.send_cq = end->cq, .recv_cq = end->cq, .pd = end->pd, .sq_sig_all = 1,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = end->efa ? IBV_QPT_DRIVER : IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (end->efa ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE,
	};
	struct efadv_qp_init_attr srd = { .driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD };

	MUST(end->qp = end->efa ? efadv_create_qp_ex(context, &attr, &srd, sizeof(srd)) :
				  ibv_create_qp_ex(context, &attr));
}

static void connect_to(struct end *end, const struct end *peer)
{
	struct ibv_qp_attr attr = {
		.port_num = 1, .qkey = QKEY, .qp_access_flags = ACCESS, .path_mtu = end->mtu,
		.dest_qp_num = peer->qp->qp_num, .rq_psn = FIRST_PSN, .sq_psn = FIRST_PSN,
		.max_dest_rd_atomic = 1, .max_rd_atomic = 1, .min_rnr_timer = 1,
		.timeout = 14, .retry_cnt = 7, .rnr_retry = 2,
		.ah_attr = {
			.is_global = 1, .port_num = 1,
			.grh = { .dgid = peer->gid, .sgid_index = end->gid_index, .hop_limit = 64 },
		},
	};
	const int rc[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC,
	}, srd[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY,
	};

	for (int step = 0; step < 3; step++) {
		attr.qp_state = IBV_QPS_INIT + step;
		MUST(!ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | (end->efa ? srd : rc)[step]));
	}
	if (end->efa)
		MUST(end->ah = ibv_create_ah(end->pd, &attr.ah_attr));
}

static struct ibv_sge whole(const struct ibv_mr *mr)
{
	return (struct ibv_sge){ (uintptr_t)mr->addr, mr->length, mr->lkey };
}

static void post_receive(struct end *end)
{
	struct ibv_sge sge = whole(end->mr);
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	MUST(!ibv_post_recv(end->qp, &wr, &bad));
}

static void post_send(struct end *end, const struct end *peer, bool write, uint32_t rkey)
{
	struct ibv_sge sge = whole(end->mr);
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED,
		.opcode = write ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
		.wr.rdma = { (uintptr_t)peer->mr->addr, rkey },
	};
	struct ibv_qp_ex *qp;

	if (!end->efa) {
		MUST(!ibv_post_send(end->qp, &wr, &bad));
		return;
	}
	qp = ibv_qp_to_qp_ex(end->qp);
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (write)
		ibv_wr_rdma_write(qp, rkey, wr.wr.rdma.remote_addr);
	else
		ibv_wr_send(qp);
	ibv_wr_set_sge_list(qp, 1, &sge);
	ibv_wr_set_ud_addr(qp, end->ah, peer->qp->qp_num, QKEY);
	MUST(!ibv_wr_complete(qp));
}

static enum ibv_wc_status await(struct end *end)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(end->cq, 1, &wc) < 1)
		usleep(1000);
	return wc.status;
}

int main(int argc, char **argv)
{
	struct end client = { .mtu = IBV_MTU_1024 }, server = client;
	const char *command = NULL, *source = NULL, *dest = NULL;
	bool write = false, bad_key = false, receives = true;
	enum ibv_wc_status status = IBV_WC_SUCCESS;
	int option, count = 1, size = 64;

	while ((option = getopt(argc, argv, "ws:n:krm:M:g:a:x:")) != -1) {
		switch (option) {
		case 'w': write = true; break;
		case 's': size = atoi(optarg); break;
		case 'n': count = atoi(optarg); break;
		case 'k': bad_key = true; break;
		case 'r': receives = false; break;
		case 'm': client.mtu = atoi(optarg); break;
		case 'M': server.mtu = atoi(optarg); break;
		case 'g': source = optarg; break;
		case 'a': dest = optarg; break;
		case 'x': command = optarg; break;
		default: errx(2, USAGE);
		}
	}
	if (argc - optind != 4)
		errx(2, USAGE);
	open_end(&client, argv[optind], argv[optind + 1], size);
	open_end(&server, argv[optind + 2], argv[optind + 3], size);
	if (source)
		client.gid_index = atoi(source);
	if (dest)
		MUST(inet_pton(AF_INET6, dest, &server.gid) == 1);
	connect_to(&server, &client);
	connect_to(&client, &server);

	while (count--) {
		if (receives && !write)
			post_receive(&server);
		post_send(&client, &server, write, bad_key ? ~server.mr->rkey : server.mr->rkey);
		status = await(&client);
		if (status == IBV_WC_SUCCESS && !write)
			status = await(&server);
	}
	if (command)
		MUST(!system(command));
	puts(ibv_wc_status_str(status));
	return 0;
}
