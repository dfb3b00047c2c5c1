// SPDX-License-Identifier: GPL-2.0
/* Lists as uDAPL passes them on: long, empty, or with empty entries that hold garbage. */
#include "fixture.h"

static const struct list_use {
	const char *name;
	unsigned int transports;
	enum ibv_wr_opcode opcode;
	unsigned int flags;
	bool srq;
} list_uses[] = {
	{ "send", ANY, IBV_WR_SEND, 0, false },
	{ "srq", ANY, IBV_WR_SEND, 0, true },
	{ "write", CONNECTED, IBV_WR_RDMA_WRITE, 0, false },
	{ "write_imm", RC, IBV_WR_RDMA_WRITE_WITH_IMM, 0, false },
	{ "read", RC, IBV_WR_RDMA_READ, 0, false },
	{ "inline_send", ANY, IBV_WR_SEND, IBV_SEND_INLINE, false },
	{ "inline_write", RC, IBV_WR_RDMA_WRITE, IBV_SEND_INLINE, false },
};

static const struct ibv_sge garbage[] = {
	{ 0, 0, 0 },
	{ 0xffff888000000000, 0, 0xdeadbeef },
	{ UINT64_MAX, 0, UINT32_MAX },
};

/*
 * Spreads a list's one entry over a shape, in which 'x' is a piece and '0' an empty entry. The
 * pieces are unequal, have gaps between them and lie in memory in reverse order.
 */
static void reshape(struct sge_list *list, const char *shape)
{
	struct ibv_sge whole = list->entry[0];
	uint64_t end = whole.addr + whole.length + 3 * MAX_SGE;
	uint32_t pieces = 0;

	/* A device with shorter lists gets the end of the shape. */
	if (strlen(shape) > config.max_sge)
		shape += strlen(shape) - config.max_sge;
	list->count = strlen(shape);
	for (int i = 0; i < list->count; i++)
		pieces += shape[i] == 'x';
	for (int i = 0; i < list->count; i++) {
		uint32_t length;

		if (shape[i] == '0') {
			list->entry[i] = garbage[i % ARRAY_SIZE(garbage)];
			continue;
		}
		length = whole.length / pieces;
		if (--pieces && i % 2)
			length = length / 2 + 1;
		whole.length -= length;
		end -= length + 3;
		list->entry[i] = (struct ibv_sge){ end, length, whole.lkey };
	}
}

static void try_shapes(const struct list_use *use, const char *const *shapes, size_t count)
{
	bool is_inline = use->flags & IBV_SEND_INLINE;

	config.use_srq = use->srq;
	config.srq_sges = MAX_SGE;
	set_up();
	for (size_t i = 0; i < 2 * count; i++) {
		struct transfer transfer = plan(&client, use->opcode, i, 5,
						is_inline ? config.max_inline : fitting(7001));

		note("shape %s, API %zu", shapes[i % count], i / count);
		/* The provider loses the length of an inline list that is given to a builder. */
		if (i >= count && !is_inline)
			transfer.api = BUILDERS;
		transfer.flags |= use->flags;
		reshape(&transfer.local, shapes[i % count]);
		if (use->opcode == IBV_WR_SEND)
			reshape(&transfer.remote, shapes[(i + 1) % count]);
		perform(&transfer);
	}
}

static void long_lists(const struct list_use *use)
{
	static const char *const shapes[] = { "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx", "xxx" };

	try_shapes(use, shapes, ARRAY_SIZE(shapes));
}
TEST_EACH(long_lists, list_uses, ANY | RC_ALSO_LOSSY)

static void empty_entries(const struct list_use *use)
{
	static const char *const shapes[] = {
		"0xx", "x0x", "xx0", "000x000x000", "0000000000000000000000000000000x",
	};

	try_shapes(use, shapes, ARRAY_SIZE(shapes));
}
TEST_EACH(empty_entries, list_uses, ANY)

/* An empty RDMA request needs no valid R_Key either. */
static void no_data(const struct list_use *use)
{
	static const char *const shapes[] = { "", "0", "000" };

	config.use_srq = use->srq;
	set_up();
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		struct transfer transfer = plan(&client, use->opcode, 0, 0, 0);

		note("shape '%s'", shapes[i]);
		transfer.flags |= use->flags;
		reshape(&transfer.local, shapes[i]);
		if (use->opcode != IBV_WR_SEND)
			transfer.remote.entry[0] = garbage[i];
		else if (config.type != IBV_QPT_UD)
			reshape(&transfer.remote, shapes[i]);
		perform(&transfer);
	}
}
TEST_EACH(no_data, list_uses, ANY)

static void entries_have_their_own_keys(void)
{
	struct transfer send;

	set_up();
	send = plan(&client, IBV_WR_SEND, 0, 0, 900);
	reshape(&send.local, "xxx");
	reshape(&send.remote, "xxx");
	for (int i = 0; i < 3; i++) {
		struct ibv_sge *source = &send.local.entry[i], *target = &send.remote.entry[i];

		source->lkey = register_memory(&client, start_of(source), source->length, 0)->lkey;
		target->lkey = register_memory(&server, start_of(target), target->length,
					       IBV_ACCESS_LOCAL_WRITE)->lkey;
	}
	perform(&send);
	send.local.entry[2].lkey = send.local.entry[1].lkey;
	post_request(&send);
	expect_completion(client.send_cq, send.id, IBV_WC_LOC_PROT_ERR);
}
TEST(entries_have_their_own_keys, ANY)
