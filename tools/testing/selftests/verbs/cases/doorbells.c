// SPDX-License-Identifier: GPL-2.0
/* Doorbells that are plain stores: those of soft_bnxt_re and soft_efa. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fixture.h"

#define BNXT_WQE_SIZE 128
#define BNXT_REMOTE_ADDRESS_OFFSET 16
/* RDMA WRITE, signalled, three units of 16 bytes. */
#define BNXT_WRITE_HEADER 0x030104

static void *exit_thread(void *argument)
{
	return argument;
}

/* A driver must behave alike however many threads a process has had. */
static void run_second_thread(void)
{
	pthread_t thread;

	MUST(pthread_create(&thread, NULL, exit_thread, NULL));
	MUST(pthread_join(thread, NULL));
}

static volatile uint32_t *find_wqe_with_remote_address(uint64_t address)
{
	for (size_t i = 0; i < mapping_count; i++) {
		for (size_t at = 0; mappings[i].file < 0 && at < mappings[i].count;
		     at += BNXT_WQE_SIZE / 4) {
			volatile uint32_t *wqe = mappings[i].words + at;

			if (*(volatile uint64_t *)(wqe + BNXT_REMOTE_ADDRESS_OFFSET / 4) == address)
				return wqe;
		}
	}
	FAIL("no WQE has the remote address %#lx", address);
}

/* From rdma-core 65 on, the header is written by ibv_wr_set_sge, and not by ibv_wr_complete. */
static void aborted_wqe_is_not_executed(void)
{
	struct transfer aborted;
	struct endpoint *other;
	struct ibv_qp_ex *qp;

	run_second_thread();
	record_mappings();
	set_up();
	other = another_connection(&client);
	aborted = plan(&client, IBV_WR_RDMA_WRITE, 0, PAGE, 64);
	qp = ibv_qp_to_qp_ex(client.qp);
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(qp, aborted.remote.entry[0].lkey, aborted.remote.entry[0].addr);
	ibv_wr_set_sge(qp, aborted.local.entry[0].lkey, aborted.local.entry[0].addr, 64);
	*find_wqe_with_remote_address(aborted.remote.entry[0].addr) = BNXT_WRITE_HEADER;
	ibv_wr_abort(qp);
	check_works(other);
	usleep(300 * 1000);
	check_nothing_else_happened();
}
TEST(aborted_wqe_is_not_executed, RC)

#ifdef __x86_64__
static void sleep_after_instruction(int signal __attribute__((unused)))
{
	usleep(4000);
}

__attribute__((noinline)) static void set_single_stepping(bool enabled)
{
	__builtin_ia32_writeeflags_u64((__builtin_ia32_readeflags_u64() & ~0x100) | enabled << 8);
}

static void *write_forever(void *end)
{
	for (;; usleep(500)) {
		struct transfer write = plan(end, IBV_WR_RDMA_WRITE, 0, 0, 0);

		write.id = 0;
		post_request(&write);
		expect_sent(&write);
	}
	return NULL;
}

/* The thread sleeps after each instruction of two posts that share a slot, as if preempted there. */
static void preempted_post_is_not_torn(void)
{
	const size_t slot_count = 256;
	pthread_t thread;

	set_up();
	signal(SIGTRAP, sleep_after_instruction);
	MUST(pthread_create(&thread, NULL, write_forever, another_connection(&client)));
	for (size_t i = 0; i < slot_count + 4; i++) {
		struct transfer write = plan(&client, IBV_WR_RDMA_WRITE, 8 * i, 8 * i, 8);
		struct ibv_send_wr *bad, wr = {
			.wr_id = write.id,
			.sg_list = write.local.entry,
			.num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE,
			.send_flags = IBV_SEND_SIGNALED,
			.wr.rdma = { write.remote.entry[0].addr, write.remote.entry[0].lkey },
		};
		int error;

		set_single_stepping(i % slot_count == 1);
		error = ibv_post_send(client.qp, &wr, &bad);
		set_single_stepping(false);
		MUST(error);
		finish(&write);
	}
}
TEST(preempted_post_is_not_torn, RC | NO_TRAFFIC | SLOW)
#endif

static bool take_cq_event(const struct endpoint *end, int timeout_ms)
{
	struct ibv_cq *cq;
	void *context;

	if (poll(&(struct pollfd){ .fd = end->channel->fd, .events = POLLIN }, 1, timeout_ms) != 1)
		return false;
	MUST(ibv_get_cq_event(end->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	return true;
}

/* Each completion stays unread for a while, in a CQ that has been polled. */
static void cq_events_only_on_request(void)
{
	run_second_thread();
	set_up();
	check_works(&client);
	for (int round = 0; round < 4; round++) {
		struct transfer send = plan(&client, IBV_WR_SEND, 0, 0, 64);
		bool armed = round % 2;

		note("round %d", round);
		if (armed)
			MUST(ibv_req_notify_cq(server.recv_cq, 0));
		start(&send);
		expect_sent(&send);
		CHECK_EQ(take_cq_event(&server, armed ? patience_seconds * 1000 : 100), armed);
		expect_arrived(&send);
	}
	CHECK(!take_cq_event(&server, 0));
}
TEST(cq_events_only_on_request, RC | SRD)

static unsigned long count_timer_softirqs(void)
{
	FILE *file = MADE(fopen("/proc/softirqs", "r"));
	unsigned long total = 0, count;
	char word[32];

	do
		CHECK_EQ(fscanf(file, "%31s", word), 1);
	while (strcmp(word, "HRTIMER:"));
	while (fscanf(file, "%lu", &count) == 1)
		total += count;
	fclose(file);
	return total;
}

/* So the cost of a doorbell does not depend on how many QPs share the traffic. */
static void doorbells_start_no_timer(void)
{
	unsigned long before;

	run_second_thread();
	set_up();
	check_works(&client);
	/* Until the retransmission timer has fired for the last time. */
	usleep(1200 * 1000);
	before = count_timer_softirqs();
	for (unsigned int i = 0; i < config.depth / 2; i++) {
		struct transfer send = plan(&client, IBV_WR_SEND, 0, 0, 64);

		post_receive(&send);
		MUST(ibv_req_notify_cq(server.recv_cq, 0));
		usleep(20 * 1000);
	}
	CHECK(count_timer_softirqs() - before < 5);
}
TEST(doorbells_start_no_timer, RC | SRD | NO_TRAFFIC)

static sigjmp_buf after_sigbus;

static void jump_from_sigbus(int signal __attribute__((unused)))
{
	siglongjmp(after_sigbus, 1);
}

static bool byte_store_raises_sigbus(volatile uint8_t *address)
{
	if (sigsetjmp(after_sigbus, 1))
		return true;
	*address = *address;
	return false;
}

/* Neither a byte store nor the kernel's own write can be taken for a doorbell. */
static void other_writes_are_rejected(void)
{
	int zeros = open("/dev/zero", O_RDONLY), doorbell_count = 0;

	record_mappings();
	set_up();
	signal(SIGBUS, jump_from_sigbus);
	for (size_t i = 0; i < mapping_count; i++) {
		void *start = (void *)mappings[i].words;

		if (mappings[i].file < 0 || mappings[i].count * 4 != PAGE)
			continue;
		MUST(mprotect(start, PAGE, PROT_READ | PROT_WRITE));
		if (!byte_store_raises_sigbus(start))
			continue;
		doorbell_count++;
		CHECK_EQ(read(zeros, start, 8), -1);
		CHECK_EQ(errno, EFAULT);
	}
	CHECK(doorbell_count >= 2);
	check_works(&client);
}
TEST(other_writes_are_rejected, RC | SRD | NO_TRAFFIC)
