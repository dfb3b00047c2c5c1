// SPDX-License-Identifier: GPL-2.0
/* Keys, rights and ranges: a request touches only what it is entitled to. */
#include <pthread.h>
#include <stdatomic.h>

#include "fixture.h"

#define OFFSET 512
#define LENGTH 64

static void register_for(const struct use *use, struct ibv_sge *sge, int access)
{
	sge->lkey = key_of(use, register_memory(owner_of(use), start_of(sge), sge->length, access));
}

static void change_key_byte(const struct use *use __attribute__((unused)), struct ibv_sge *sge)
{
	sge->lkey ^= 0x01;
}

static void change_key_index(const struct use *use __attribute__((unused)), struct ibv_sge *sge)
{
	sge->lkey ^= 0x5a5a5a00;
}

/* The second MR is likely to take the place of the first. */
static void use_stale_key(const struct use *use, struct ibv_sge *sge)
{
	struct ibv_mr *mr = register_memory(owner_of(use), start_of(sge), sge->length, FULL_ACCESS);

	sge->lkey = key_of(use, mr);
	MUST(ibv_dereg_mr(mr));
	register_memory(owner_of(use), start_of(sge), sge->length, FULL_ACCESS);
}

static void use_other_pd(const struct use *use, struct ibv_sge *sge)
{
	struct ibv_pd *pd = MADE(ibv_alloc_pd(owner_of(use)->context));

	sge->lkey = key_of(use, MADE(ibv_reg_mr(pd, start_of(sge), sge->length, FULL_ACCESS)));
}

static void overrun(const struct use *use, struct ibv_sge *sge)
{
	sge->length--;
	register_for(use, sge, FULL_ACCESS);
	sge->length++;
}

static void underrun(const struct use *use, struct ibv_sge *sge)
{
	sge->addr++;
	register_for(use, sge, FULL_ACCESS);
	sge->addr--;
}

static void wrap(const struct use *use __attribute__((unused)), struct ibv_sge *sge)
{
	sge->addr = -(uint64_t)8;
}

/* Other drivers take key 0 for all of the kernel's memory. */
static void name_the_kernel(const struct use *use __attribute__((unused)), struct ibv_sge *sge)
{
	*sge = (struct ibv_sge){ KERNEL_ADDRESS, sge->length, 0 };
}

static const struct offence {
	const char *name;
	unsigned int transports;
	void (*commit)(const struct use *use, struct ibv_sge *sge);
} offences[] = {
	{ "wrong_key_byte", ANY | SRD, change_key_byte },
	{ "wrong_key_index", RC | SRD, change_key_index },
	{ "stale_key", RC | SRD, use_stale_key },
	{ "other_pd", RC | SRD, use_other_pd },
	{ "overrun", RC | SRD, overrun },
	{ "underrun", RC | SRD, underrun },
	{ "wrap", RC | SRD, wrap },
	{ "kernel_address", RC | SRD, name_the_kernel },
};

static void refused(const struct offence *offence, const struct use *use)
{
	struct transfer transfer;

	set_up();
	transfer = plan(&client, use->opcode, OFFSET, OFFSET, LENGTH);
	offence->commit(use, entry_of(use, &transfer));
	expect_refusal(use, &transfer);
}
TEST_MATRIX(refused, offences, uses, ANY | SRD)

/* An MR of exactly the right size, with only the right that is needed, and then with all others. */
static void mr_rights(const struct use *use)
{
	bool writes = use->right & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
	struct transfer transfer;

	set_up();
	transfer = plan(&client, use->opcode, OFFSET, OFFSET, LENGTH);
	register_for(use, entry_of(use, &transfer),
		     use->right | (writes ? IBV_ACCESS_LOCAL_WRITE : 0));
	perform(&transfer);
	if (!use->right)
		return;
	transfer = plan(&client, use->opcode, 2 * OFFSET, 2 * OFFSET, LENGTH);
	register_for(use, entry_of(use, &transfer), use->right == IBV_ACCESS_LOCAL_WRITE ?
		     IBV_ACCESS_REMOTE_READ : FULL_ACCESS & ~use->right);
	expect_refusal(use, &transfer);
}
TEST_EACH(mr_rights, uses, RC | SRD)

static const struct use qp_uses[] = {
	{ "write", RC, IBV_WR_RDMA_WRITE, BEHIND_RKEY, IBV_ACCESS_REMOTE_WRITE },
	{ "read", RC, IBV_WR_RDMA_READ, BEHIND_RKEY, IBV_ACCESS_REMOTE_READ },
	{ "atomic", RC, IBV_WR_ATOMIC_CMP_AND_SWP, BEHIND_RKEY, IBV_ACCESS_REMOTE_ATOMIC },
	{ "flush", RC, IBV_WR_FLUSH, BEHIND_RKEY, IBV_ACCESS_FLUSH_GLOBAL },
};

/* An operation that the QP does not allow is an invalid request, not an access error. */
static void qp_rights(const struct use *use)
{
	struct transfer transfer;

	config.qp_access &= ~use->right;
	set_up();
	transfer = plan(&client, use->opcode, OFFSET, OFFSET, LENGTH);
	expect_nak(&transfer, IBV_WC_REM_INV_REQ_ERR);
}
TEST_EACH(qp_rights, qp_uses, RC)

/* The first packet names the whole range, so none of it is written. */
static void long_write_overruns(void)
{
	struct transfer write;

	set_up();
	write = plan(&client, IBV_WR_RDMA_WRITE, 0, config.buffer_size - 5000, 5001);
	expect_nak(&write, IBV_WC_REM_ACCESS_ERR);
}
TEST(long_write_overruns, RC)

static void receive_too_short(void)
{
	struct transfer send;

	set_up();
	send = plan(&client, IBV_WR_SEND, 0, 0, 3000);
	send.remote.entry[0].length--;
	start(&send);
	expect_completion(server.recv_cq, send.receive_id, IBV_WC_LOC_LEN_ERR);
	expect_completion(client.send_cq, send.id, IBV_WC_REM_INV_REQ_ERR);
	EVENTUALLY(state_of(&server) == IBV_QPS_ERR);
	accept_contents(server.buffer, send.remote.entry[0].length);
}
TEST(receive_too_short, RC)

static void virtual_address_may_differ(void)
{
	const uint64_t iova = 0x7700000000 + OFFSET;
	struct transfer write, relocated;
	struct ibv_mr *mr;

	set_up();
	mr = MADE(ibv_reg_mr_iova2(server.pd, server.buffer + OFFSET, 2 * PAGE, iova, FULL_ACCESS));
	relocated = write = plan(&client, IBV_WR_RDMA_WRITE, 0, OFFSET + 9, 5000);
	relocated.remote.entry[0] = (struct ibv_sge){ iova + 9, 5000, mr->rkey };
	start(&relocated);
	finish(&write);
}
TEST(virtual_address_may_differ, RC)

#define POISON 0xee

static atomic_int repetitions;

/* Repeats a transfer until it fails, and returns how. */
static void *repeat(void *transfer)
{
	struct ibv_wc wc, receive;

	do {
		start(transfer);
		wc = next_completion(client.send_cq);
		ibv_poll_cq(server.recv_cq, 1, &receive);
		repetitions++;
	} while (wc.status == IBV_WC_SUCCESS);
	return (void *)wc.status;
}

/* Memory is poisoned as soon as it is deregistered: the poison must neither change nor spread. */
static void deregistration_races(const struct use *use)
{
	struct endpoint *owner = owner_of(use);
	struct transfer transfer;
	struct ibv_wc receive;
	pthread_t thread;
	void *status;

	config.buffer_size = 128 * KIB;
	set_up();
	fill(client.buffer, 0x11, config.buffer_size);
	fill(server.buffer, 0x22, config.buffer_size);
	transfer = plan(&client, use->opcode, 0, 0, use->opcode == IBV_WR_SEND ?
			fitting(config.buffer_size) : config.buffer_size);
	transfer.compare_add = 0;
	MUST(pthread_create(&thread, NULL, repeat, &transfer));
	EVENTUALLY(repetitions >= 2);
	MUST(ibv_dereg_mr(owner->mr));
	fill(owner->buffer, POISON, config.buffer_size);
	MUST(pthread_join(thread, &status));
	linger();
	CHECK(!memchr(owner->peer->buffer, POISON, config.buffer_size));
	accept_contents(owner->peer->buffer, config.buffer_size);
	verify_memory();
	CHECK_EQ((uintptr_t)status, refusal_status(use));
	while (ibv_poll_cq(server.recv_cq, 1, &receive))
		;
}
TEST_EACH(deregistration_races, uses, RC | SRD)
