// SPDX-License-Identifier: GPL-2.0
/* Memory windows. The server binds them to an MR that grants no remote access by itself. */
#include "fixture.h"

#define START 1000
#define LENGTH 3000
#define BINDABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)
#define READ_WRITE (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define LOCAL_ID 0xcc

static const struct window_type {
	const char *name;
	unsigned int transports;
	enum ibv_mw_type type;
} types[] = {
	{ "type1", CONNECTED, IBV_MW_TYPE_1 },
	{ "type2", CONNECTED, IBV_MW_TYPE_2 },
};

static struct ibv_mw *window;
static struct ibv_mw_bind_info binding;

static void prepare(enum ibv_mw_type type, int mr_access)
{
	set_up();
	window = MADE(ibv_alloc_mw(server.pd, type));
	binding = (struct ibv_mw_bind_info){
		.mr = register_memory(&server, server.buffer, 2 * PAGE, mr_access),
		.addr = (uintptr_t)server.buffer + START,
		.length = LENGTH,
		.mw_access_flags = READ_WRITE,
	};
}

static void post_local(struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad;

	wr.wr_id = LOCAL_ID;
	wr.send_flags = IBV_SEND_SIGNALED;
	MUST(ibv_post_send(server.qp, &wr, &bad));
}

static void expect_local(enum ibv_wc_opcode opcode, enum ibv_wc_status status)
{
	struct ibv_wc wc = expect_completion(server.send_cq, LOCAL_ID, status);

	if (status == IBV_WC_SUCCESS)
		CHECK_EQ(wc.opcode, opcode);
}

static void bind_window(enum ibv_wc_status status)
{
	struct ibv_mw_bind bind = { LOCAL_ID, IBV_SEND_SIGNALED, binding };
	uint32_t rkey = ibv_inc_rkey(window->rkey);

	if (window->type == IBV_MW_TYPE_1)
		MUST(ibv_bind_mw(server.qp, window, &bind));
	else
		post_local((struct ibv_send_wr){ .opcode = IBV_WR_BIND_MW,
						 .bind_mw = { window, rkey, binding } });
	window->rkey = rkey;
	expect_local(IBV_WC_BIND_MW, status);
}

static void set_up_window(enum ibv_mw_type type)
{
	prepare(type, BINDABLE);
	bind_window(IBV_WC_SUCCESS);
}

static void invalidate_locally(void)
{
	post_local((struct ibv_send_wr){ .opcode = IBV_WR_LOCAL_INV,
					 .invalidate_rkey = window->rkey });
	expect_local(IBV_WC_LOCAL_INV, IBV_WC_SUCCESS);
}

static struct transfer through_window(struct endpoint *from, enum ibv_wr_opcode opcode,
				      size_t offset, uint32_t length)
{
	static size_t fresh_data;
	struct transfer transfer = plan(from, opcode, fresh_data += 8, offset, length);

	transfer.remote.entry[0].lkey = window->rkey;
	return transfer;
}

static void expect_allowed(struct transfer transfer)
{
	perform(&transfer);
}

static void expect_denied(struct transfer transfer)
{
	expect_nak(&transfer, IBV_WC_REM_ACCESS_ERR);
}

static struct transfer whole_write(void)
{
	return through_window(&client, IBV_WR_RDMA_WRITE, START, LENGTH);
}

static void grants_access(const struct window_type *type)
{
	prepare(type->type, BINDABLE);
	binding.mw_access_flags |= IBV_ACCESS_REMOTE_ATOMIC;
	bind_window(IBV_WC_SUCCESS);
	expect_allowed(whole_write());
	if (config.type != IBV_QPT_RC)
		return;
	expect_allowed(through_window(&client, IBV_WR_RDMA_READ, START, LENGTH));
	expect_allowed(through_window(&client, IBV_WR_ATOMIC_FETCH_AND_ADD, START, 8));
}
TEST_EACH(grants_access, types, CONNECTED)

/* One packet: a longer read may be made in parts, of which the first are within bounds. */
#define TRESPASS 64

static const struct trespass {
	const char *name;
	unsigned int transports;
	enum ibv_wr_opcode opcode;
	size_t offset;
	int access;
} trespasses[] = {
	{ "before", RC, IBV_WR_RDMA_WRITE, START - 1, READ_WRITE },
	{ "write_beyond", RC, IBV_WR_RDMA_WRITE, START + LENGTH - TRESPASS + 1, READ_WRITE },
	{ "read_beyond", RC, IBV_WR_RDMA_READ, START + LENGTH - TRESPASS + 1, READ_WRITE },
	{ "write", RC, IBV_WR_RDMA_WRITE, START, IBV_ACCESS_REMOTE_READ },
	{ "read", RC, IBV_WR_RDMA_READ, START, IBV_ACCESS_REMOTE_WRITE },
	{ "atomic", RC, IBV_WR_ATOMIC_FETCH_AND_ADD, START, READ_WRITE },
};

static void denies(const struct window_type *type, const struct trespass *trespass)
{
	/* What the MR allows must not show through the window. */
	prepare(type->type, BINDABLE | FULL_ACCESS);
	binding.mw_access_flags = trespass->access;
	bind_window(IBV_WC_SUCCESS);
	expect_denied(through_window(&client, trespass->opcode, trespass->offset, TRESPASS));
}
TEST_MATRIX(denies, types, trespasses, RC)

static const struct bad_binding {
	const char *name;
	unsigned int transports;
	int mr_access;
	uint64_t length;
} bad_bindings[] = {
	{ "beyond_mr", RC, BINDABLE, 2 * PAGE - START + 1 },
	{ "wraps", RC, BINDABLE, UINT64_MAX },
	{ "unbindable_mr", RC, IBV_ACCESS_LOCAL_WRITE | BASIC_REMOTE_ACCESS, LENGTH },
	{ "read_only_mr", RC, IBV_ACCESS_MW_BIND, LENGTH },
};

static void bind_fails(const struct window_type *type, const struct bad_binding *bad)
{
	prepare(type->type, bad->mr_access);
	binding.length = bad->length;
	bind_window(IBV_WC_MW_BIND_ERR);
}
TEST_MATRIX(bind_fails, types, bad_bindings, RC)

static void holds_its_mr(const struct window_type *type)
{
	struct transfer write;

	set_up_window(type->type);
	CHECK(ibv_dereg_mr(binding.mr) != 0);
	expect_allowed(whole_write());
	write = whole_write();
	MUST(ibv_dealloc_mw(window));
	MUST(ibv_dereg_mr(binding.mr));
	expect_denied(write);
}
TEST_EACH(holds_its_mr, types, RC)

static void other_qp(const struct window_type *type)
{
	struct transfer write;

	set_up_window(type->type);
	write = through_window(another_connection(&client), IBV_WR_RDMA_WRITE, START, LENGTH);
	if (type->type == IBV_MW_TYPE_1)
		expect_allowed(write);
	else
		expect_denied(write);
	expect_allowed(whole_write());
}
TEST_EACH(other_qp, types, RC)

static void binding_again_revokes_the_old_key(const struct window_type *type)
{
	struct transfer stale;

	set_up_window(type->type);
	stale = whole_write();
	if (type->type == IBV_MW_TYPE_2)
		invalidate_locally();
	bind_window(IBV_WC_SUCCESS);
	expect_allowed(whole_write());
	expect_denied(stale);
}
TEST_EACH(binding_again_revokes_the_old_key, types, RC)

static void type1_is_unbound_by_length_zero(void)
{
	set_up_window(IBV_MW_TYPE_1);
	binding.length = 0;
	bind_window(IBV_WC_SUCCESS);
	MUST(ibv_dereg_mr(binding.mr));
	expect_denied(whole_write());
}
TEST(type1_is_unbound_by_length_zero, RC)

static void type2_binds_only_when_free(void)
{
	set_up_window(IBV_MW_TYPE_2);
	bind_window(IBV_WC_MW_BIND_ERR);
}
TEST(type2_binds_only_when_free, RC)

static void type2_is_invalidated_locally(void)
{
	set_up_window(IBV_MW_TYPE_2);
	invalidate_locally();
	MUST(ibv_dereg_mr(binding.mr));
	expect_denied(whole_write());
}
TEST(type2_is_invalidated_locally, RC)

static void type2_is_invalidated_remotely(void)
{
	struct transfer send;

	set_up_window(IBV_MW_TYPE_2);
	send = plan(&client, IBV_WR_SEND_WITH_INV, 0, 2 * PAGE, 2500);
	send.immediate = window->rkey;
	perform(&send);
	expect_denied(whole_write());
}
TEST(type2_is_invalidated_remotely, RC)

static void type2_may_be_zero_based(void)
{
	struct transfer write, by_offset;

	prepare(IBV_MW_TYPE_2, BINDABLE);
	binding.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	bind_window(IBV_WC_SUCCESS);
	by_offset = write = through_window(&client, IBV_WR_RDMA_WRITE, START + 10, LENGTH - 10);
	by_offset.remote.entry[0].addr = 10;
	start(&by_offset);
	finish(&write);
}
TEST(type2_may_be_zero_based, RC)
