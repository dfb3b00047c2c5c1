// SPDX-License-Identifier: GPL-2.0
/* Page faults that take longer than the requester's ACK timeouts, through userfaultfd. */
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "fixture.h"

/* Long enough for TID RDMA. */
#define MESSAGE_SIZE (128 * KIB)
/* Eight ACK timeouts of 67 ms take 537 ms. */
#define STALL_US (800 * 1000)

static const struct stall {
	const char *name;
	unsigned int transports;
	enum ibv_wr_opcode opcode;
	struct endpoint *owner;
	size_t page_offset;
} stalls[] = {
	{ "write_target", RC, IBV_WR_RDMA_WRITE, &server, 17 * PAGE },
	{ "receive", RC, IBV_WR_SEND, &server, 17 * PAGE },
	{ "atomic_target", RC, IBV_WR_ATOMIC_FETCH_AND_ADD, &server, 0 },
	{ "read_source", RC, IBV_WR_RDMA_READ, &server, 17 * PAGE },
	{ "read_target", RC, IBV_WR_RDMA_READ, &client, 17 * PAGE },
	{ "write_source", RC, IBV_WR_RDMA_WRITE, &client, 17 * PAGE },
};

static void set_up_odp(void)
{
	config.registration = EXPLICIT_ODP;
	config.buffer_size = 2 * MESSAGE_SIZE;
	set_up();
	/* soft_hfi1 negotiates TID RDMA meanwhile. */
	for (int i = 0; i < 4; i++) {
		struct transfer write = plan(&client, IBV_WR_RDMA_WRITE, 0, 0, 8);

		start(&write);
		finish(&write);
	}
}

static void wait_for_fault(int userfault_fd)
{
	struct uffd_msg message;

	EVENTUALLY(read(userfault_fd, &message, sizeof(message)) == sizeof(message));
}

static void stall_outlasts_retries(const struct stall *stall)
{
	struct transfer transfer;
	int userfault_fd;

	config.ack_timeout = ACK_TIMEOUT_67_MS;
	config.rnr_retries = RETRY_FOR_EVER;
	set_up_odp();
	userfault_fd = withhold(stall->owner->buffer + stall->page_offset);
	transfer = plan(&client, stall->opcode, 0, 0, MESSAGE_SIZE);
	start(&transfer);
	wait_for_fault(userfault_fd);
	usleep(STALL_US);
	close(userfault_fd);
	finish(&transfer);
}
TEST_EACH(stall_outlasts_retries, stalls, RC)

/* Three times min_rnr_timer would be 2 ms. */
static void stall_with_few_rnr_retries(void)
{
	struct transfer write;
	int userfault_fd;

	config.ack_timeout = ACK_TIMEOUT_67_MS;
	config.rnr_retries = 3;
	set_up_odp();
	userfault_fd = withhold(server.buffer);
	write = plan(&client, IBV_WR_RDMA_WRITE, 0, 0, PAGE);
	start(&write);
	wait_for_fault(userfault_fd);
	usleep(STALL_US);
	close(userfault_fd);
	finish(&write);
}
TEST(stall_with_few_rnr_retries, RC | WIRE_ONLY)

/* The stalled page lies in the receive buffer, but beyond the message. */
static void read_ahead_delays_no_message(void)
{
	struct transfer send;
	int userfault_fd;

	set_up_odp();
	userfault_fd = withhold(server.buffer + 8 * PAGE);
	send = plan(&client, IBV_WR_SEND, 0, PAGE, 3 * PAGE);
	send.remote.entry[0].length = MESSAGE_SIZE;
	start(&send);
	finish(&send);
	close(userfault_fd);
}
TEST(read_ahead_delays_no_message, RC)

/* Eight ACK timeouts of 134 ms take 1.07 s, and the pages 1.6 s. */
#define ACK_TIMEOUT_134_MS 15
#define SLOW_PAGE_COUNT 32
#define PAGE_DELAY_US (50 * 1000)

static void *supply_pages_slowly(void *argument)
{
	int userfault_fd = (intptr_t)argument;

	for (size_t i = 0; i < SLOW_PAGE_COUNT; i++) {
		struct uffdio_zeropage page = {
			.range = { (uintptr_t)server.buffer + (1 + i) * PAGE, PAGE },
		};

		usleep(PAGE_DELAY_US);
		MUST(ioctl(userfault_fd, UFFDIO_ZEROPAGE, &page));
	}
	return NULL;
}

/* The QPs have no RNR retries. */
static void progress_is_acknowledged(void)
{
	struct transfer write;
	pthread_t thread;
	int userfault_fd;

	config.ack_timeout = ACK_TIMEOUT_134_MS;
	set_up_odp();
	userfault_fd = withhold_range(server.buffer + PAGE, SLOW_PAGE_COUNT * PAGE);
	write = plan(&client, IBV_WR_RDMA_WRITE, 0, PAGE, SLOW_PAGE_COUNT * PAGE);
	MUST(pthread_create(&thread, NULL, supply_pages_slowly, (void *)(intptr_t)userfault_fd));
	start(&write);
	MUST(pthread_join(thread, NULL));
	finish(&write);
}
TEST(progress_is_acknowledged, RC | WIRE_ONLY)
