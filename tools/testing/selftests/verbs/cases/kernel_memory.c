// SPDX-License-Identifier: GPL-2.0
/* What only a kernel client may ask for, and what only the kernel may know. */
#include <rdma/ib_user_verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fixture.h"

#define LENGTH 32

/* The system call that hfi1verbs posts with, and that any process can make. Returns an errno. */
static int post_by_command(const struct transfer *send, uint32_t opcode, uint32_t flags)
{
	struct ib_uverbs_post_send_resp response;
	const struct ibv_sge *sge = send->local.entry;
	struct ib_uverbs_post_send post = {
		.response = (uintptr_t)&response,
		.qp_handle = client.qp->handle,
		.wr_count = 1,
		.sge_count = 1,
		.wqe_size = sizeof(struct ib_uverbs_send_wr),
	};
	struct {
		struct ib_uverbs_cmd_hdr header;
		uint8_t post[sizeof(post)];
		struct ib_uverbs_send_wr wr;
		struct ib_uverbs_sge sge;
	} command = {
		.header = { IB_USER_VERBS_CMD_POST_SEND, sizeof(command) / 4, sizeof(response) / 4 },
		.wr = { send->id, 1, opcode, IBV_SEND_SIGNALED | flags },
		.sge = { sge->addr, sge->length, sge->lkey },
	};

	memcpy(command.post, &post, sizeof(post));
	if (is_connectionless())
		command.wr.wr.ud = (typeof(command.wr.wr.ud)){ client.ah->handle, send->remote_qpn,
							       send->qkey, 0 };
	return write(client.context->cmd_fd, &command, sizeof(command)) < 0 ? errno : 0;
}

static const struct privilege {
	const char *name;
	unsigned int transports;
	uint32_t opcode, flags;
} privileges[] = {
	{ "address_as_data", ANY | SRD, IBV_WR_SEND, IBV_SEND_INLINE },
	{ "register", ANY | SRD, 0x20, 0 },
	{ "register_with_integrity", RC, 0x21, 0 },
	{ "read_and_invalidate", RC, IB_UVERBS_WR_RDMA_READ_WITH_INV, 0 },
	{ "reserved_for_drivers", RC, 0xf0, 0 },
};

static void command_is_refused(const struct privilege *privilege)
{
	struct transfer send, forged;
	int error;

	set_up();
	forged = send = plan(&client, IBV_WR_SEND, 0, 0, LENGTH);
	forged.local.entry[0].addr = KERNEL_ADDRESS;
	post_receive(&send);
	error = post_by_command(&forged, privilege->opcode, privilege->flags);
	note("the error is %d", error);
	CHECK(error == EINVAL || error == EOPNOTSUPP);
	/* Where the provider posts in this way, an honest request shows that the command is right. */
	if (config.no_builders)
		MUST(post_by_command(&send, IBV_WR_SEND, 0));
	else
		post_request(&send);
	finish(&send);
}
TEST_EACH(command_is_refused, privileges, ANY | SRD | WIRE_ONLY)

/* Upper halves of addresses: of all memory, of vmalloc, of page descriptors, and of code. */
static bool is_kernel_address(uint32_t low, uint32_t high)
{
	return high == 0xffff8880 || high == 0xffff8881 || high == 0xffffc900 ||
	       high == 0xffffea00 || (high == 0xffffffff && low >> 31 && low < 0xff000000);
}

static void rings_hold_no_kernel_address(void)
{
	struct transfer send;

	record_mappings();
	set_up();
	for (unsigned int i = 0; i < config.depth; i++)
		check_works(i % 2 ? &client : &server);
	send = plan(&client, IBV_WR_SEND, 0, 0, LENGTH);
	post_receive(&send);
	move_to(&server, IBV_QPS_ERR);
	expect_completion(server.recv_cq, send.receive_id, IBV_WC_WR_FLUSH_ERR);
	CHECK(mapping_count >= 6);
	for (size_t i = 0; i < mapping_count; i++)
		for (size_t at = 0; at + 1 < mappings[i].count; at += 2)
			if (is_kernel_address(mappings[i].words[at], mappings[i].words[at + 1]))
				FAIL("mapping %zu has one in word %zu", i, at);
}
TEST(rings_hold_no_kernel_address, ANY | SRD | WIRE_ONLY)

static void only_what_was_offered_is_mapped(void)
{
	size_t tried = 0;

	record_mappings();
	set_up();
	for (size_t i = 0; i < mapping_count; i++) {
		const struct mapping *it = &mappings[i];
		size_t size = it->count * sizeof(uint32_t);

		if (it->file < 0)
			continue;
		CHECK(mmap(NULL, size + PAGE, PROT_READ, MAP_SHARED, it->file, it->offset) == MAP_FAILED);
		CHECK(mmap(NULL, size, PROT_READ, MAP_PRIVATE, it->file, it->offset) == MAP_FAILED);
		tried++;
	}
	CHECK(tried > 0);
}
TEST(only_what_was_offered_is_mapped, RC | SRD | WIRE_ONLY)
