// SPDX-License-Identifier: GPL-2.0
/* Changing an MR in place. The stock provider lacks the verb, so these issue the command. */
#include <rdma/ib_user_verbs.h>
#include <unistd.h>

#include "fixture.h"

/* Changes the server's MR. Returns 0 or an errno. */
static int reregister(int changes, const struct ibv_pd *pd, void *start, size_t length, int access)
{
	struct ib_uverbs_rereg_mr_resp response;
	struct ib_uverbs_rereg_mr command = {
		.response = (uintptr_t)&response,
		.mr_handle = server.mr->handle,
		.flags = changes,
		.start = (uintptr_t)start,
		.length = length,
		.hca_va = (uintptr_t)start,
		.pd_handle = pd ? pd->handle : 0,
		.access_flags = access,
	};
	struct ib_uverbs_cmd_hdr header = {
		.command = IB_USER_VERBS_CMD_REREG_MR,
		.in_words = (sizeof(header) + sizeof(command)) / 4,
		.out_words = sizeof(response) / 4,
	};
	uint8_t message[sizeof(header) + sizeof(command)];

	memcpy(mempcpy(message, &header, sizeof(header)), &command, sizeof(command));
	if (write(server.context->cmd_fd, message, sizeof(message)) < 0)
		return errno;
	server.mr->lkey = response.lkey;
	server.mr->rkey = response.rkey;
	return 0;
}

static void expect_allowed(struct endpoint *from, enum ibv_wr_opcode opcode)
{
	struct transfer transfer = plan(from, opcode, 0, 0, 3000);

	perform(&transfer);
}

static void expect_write_denied(void)
{
	struct transfer write = plan(&client, IBV_WR_RDMA_WRITE, PAGE, 0, 3000);

	expect_nak(&write, IBV_WC_REM_ACCESS_ERR);
}

static void takes_rights_away(void)
{
	set_up();
	expect_allowed(&client, IBV_WR_RDMA_WRITE);
	MUST(reregister(IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_READ));
	expect_allowed(&client, IBV_WR_RDMA_READ);
	expect_write_denied();
}
TEST(takes_rights_away, RC)

/* Pages that were pinned for reading are the file's own, and a write must not reach those. */
static void adds_rights(void)
{
	set_up();
	server.buffer = new_buffer(PAGE, PRIVATE_FILE);
	server.mr = register_memory(&server, server.buffer, PAGE, IBV_ACCESS_REMOTE_READ);
	MUST(reregister(IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	expect_allowed(&client, IBV_WR_RDMA_WRITE);
}
TEST(adds_rights, RC)

static void moves_to_other_memory(void)
{
	uint8_t *old;

	set_up();
	old = server.buffer;
	server.buffer = new_buffer(PAGE, RESIDENT);
	MUST(reregister(IBV_REREG_MR_CHANGE_TRANSLATION, NULL, server.buffer, PAGE, 0));
	expect_allowed(&client, IBV_WR_RDMA_WRITE);
	server.buffer = old;
	expect_write_denied();
}
TEST(moves_to_other_memory, RC)

static void moves_to_another_pd(void)
{
	struct endpoint elsewhere, *writer;

	set_up();
	elsewhere = server;
	elsewhere.pd = MADE(ibv_alloc_pd(server.context));
	writer = sibling_of(&client);
	connect_endpoints(writer, sibling_of(&elsewhere));
	MUST(reregister(IBV_REREG_MR_CHANGE_PD, elsewhere.pd, NULL, 0, 0));
	expect_allowed(writer, IBV_WR_RDMA_WRITE);
	expect_write_denied();
}
TEST(moves_to_another_pd, RC)

static void failure_changes_nothing(void)
{
	set_up();
	CHECK_EQ(reregister(IBV_REREG_MR_CHANGE_TRANSLATION, NULL, (void *)PAGE, PAGE, 0), EFAULT);
	expect_allowed(&client, IBV_WR_RDMA_WRITE);
}
TEST(failure_changes_nothing, RC)
