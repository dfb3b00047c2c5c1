// SPDX-License-Identifier: GPL-2.0
/* A process that stalls its own page faults affects no other process, and stays within limits. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

#define CGROUP "/sys/fs/cgroup/verbs_test/"
#define MAX_WORKERS 32
#define STALLED_QP_COUNT (MAX_WORKERS + 8)

static int64_t read_number(const char *path)
{
	FILE *file = MADE(fopen(path, "r"));
	int64_t number;

	CHECK_EQ(fscanf(file, "%ld", &number), 1);
	fclose(file);
	return number;
}

static void write_number(const char *path, int64_t number)
{
	FILE *file = MADE(fopen(path, "w"));

	fprintf(file, "%ld", number);
	MUST(fclose(file));
}

static int64_t count_stalled_workers(int userfault_fd)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", userfault_fd);
	return figure_in(path, "total:");
}

static void post_send_from_first_page(struct endpoint *from)
{
	struct transfer send = plan(from, IBV_WR_SEND, 0, 0, 64);

	post_request(&send);
}

/* Returns the userfaultfd on which the client's worker waits. */
static int stall_client(void)
{
	int userfault_fd;

	config.registration = EXPLICIT_ODP;
	set_up();
	userfault_fd = withhold(client.buffer);
	post_send_from_first_page(&client);
	EVENTUALLY(count_stalled_workers(userfault_fd) == 1);
	return userfault_fd;
}

/* Sends one message into absent pages. On UC and UD it arrives only if it can be parked. */
static void expect_paging_works_in_child(void)
{
	pid_t child = fork();
	int status;

	CHECK(child >= 0);
	if (!child) {
		config.buffer_size = 4 * PAGE;
		config.backing = UNTOUCHED;
		set_up();
		check_works(&client);
		_exit(EXIT_SUCCESS);
	}
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
}

static void workers_are_limited_per_process(void)
{
	int userfault_fd = stall_client();
	uint64_t expected_faults = read_counter(&client, "odp_faults") + STALLED_QP_COUNT;

	for (int i = 0; i < STALLED_QP_COUNT; i++) {
		struct endpoint *sibling = sibling_of(&client);

		MUST(make_ready(sibling, &server));
		post_send_from_first_page(sibling);
	}
	EVENTUALLY(read_counter(&client, "odp_faults") >= expected_faults);
	EVENTUALLY(count_stalled_workers(userfault_fd) >= MAX_WORKERS);
	expect_paging_works_in_child();
	CHECK_EQ(count_stalled_workers(userfault_fd), MAX_WORKERS);
	MUST(ibv_destroy_qp(client.qp));
	close(userfault_fd);
}
TEST(workers_are_limited_per_process, UD | WIRE_ONLY | SLOW)

static void destroy_qp_ends_stall(void)
{
	int userfault_fd = stall_client();

	MUST(ibv_destroy_qp(client.qp));
	EVENTUALLY(count_stalled_workers(userfault_fd) == 0);
	close(userfault_fd);
}
TEST(destroy_qp_ends_stall, RC | WIRE_ONLY)

static void reset_ends_stall(void)
{
	int userfault_fd = stall_client();
	struct transfer send;

	reconnect(&client);
	send = plan(&client, IBV_WR_SEND, PAGE, 0, 64);
	start(&send);
	finish(&send);
	CHECK_EQ(count_stalled_workers(userfault_fd), 0);
	close(userfault_fd);
}
TEST(reset_ends_stall, RC | WIRE_ONLY)

static void dereg_mr_ends_stall(void)
{
	int userfault_fd = stall_client();

	MUST(ibv_dereg_mr(client.mr));
	CHECK_EQ(next_completion(client.send_cq).status, IBV_WC_LOC_PROT_ERR);
	EVENTUALLY(count_stalled_workers(userfault_fd) == 0);
	close(userfault_fd);
}
TEST(dereg_mr_ends_stall, RC | WIRE_ONLY)

/* The userfaultfd outlives the process, as a FUSE server would. */
static void exit_ends_stall(void)
{
	int pipe_fds[2], child_fd, userfault_fd;
	pid_t child;

	MUST(pipe(pipe_fds));
	child = fork();
	CHECK(child >= 0);
	if (!child) {
		child_fd = stall_client();
		CHECK_EQ(write(pipe_fds[1], &child_fd, sizeof(child_fd)), sizeof(child_fd));
		pause();
	}
	close(pipe_fds[1]);
	CHECK_EQ(read(pipe_fds[0], &child_fd, sizeof(child_fd)), sizeof(child_fd));
	userfault_fd = pidfd_getfd(pidfd_open(child, 0), child_fd, 0);
	MUST(kill(child, SIGKILL));
	CHECK_EQ(waitpid(child, NULL, 0), child);
	EVENTUALLY(count_stalled_workers(userfault_fd) == 0);
	/* The harness checks the endpoints after each case. */
	set_up();
}
TEST(exit_ends_stall, RC | WIRE_ONLY)

/* This removes the devices, so it runs last. */
static void modules_unload_during_stall(void)
{
	stall_client();
	CHECK_EQ(system("rmmod $DRIVER soft_verbs"), 0);
	EVENTUALLY(read_number("/sys/module/rdma_rs/refcnt") == 0);
	CHECK_EQ(system("rmmod rdma_rs"), 0);
	_exit(EXIT_SUCCESS);
}
TEST(modules_unload_during_stall, RC | WIRE_ONLY | SLOW)

/* Writes to the stalled page until the responder drops a packet. */
static void fill_backlog(struct endpoint *from)
{
	uint64_t drop_count = read_counter(&server, "odp_backlog_full");

	while (read_counter(&server, "odp_backlog_full") == drop_count) {
		struct transfer write = plan(from, IBV_WR_RDMA_WRITE, 0, 0, config.buffer_size);

		post_request(&write);
		expect_sent(&write);
	}
}

/* 8 MiB for each QP, and 64 MiB in all. */
#define FULL_BACKLOG_COUNT 9

static void backlog_limit_is_per_process(void)
{
	struct endpoint *senders[FULL_BACKLOG_COUNT];
	int64_t charged_bytes;
	int userfault_fd;

	join_new_cgroup();
	config.registration = EXPLICIT_ODP;
	config.buffer_size = MIB;
	set_up();
	userfault_fd = withhold(server.buffer);
	for (int i = 0; i < FULL_BACKLOG_COUNT; i++) {
		senders[i] = another_connection(&client);
		charged_bytes = charged_kernel_memory();
		fill_backlog(senders[i]);
	}
	charged_bytes = charged_kernel_memory() - charged_bytes;
	note("the last backlog has %ld bytes", charged_bytes);
	CHECK(charged_bytes < 4 * MIB);
	expect_paging_works_in_child();
	for (int i = 0; i < FULL_BACKLOG_COUNT; i++)
		MUST(ibv_destroy_qp(senders[i]->peer->qp));
	close(userfault_fd);
}
TEST(backlog_limit_is_per_process, UC | WIRE_ONLY | SLOW)

static void backlog_stays_within_memory_max(void)
{
	int64_t max_bytes, used_bytes;
	int userfault_fd;

	join_new_cgroup();
	config.registration = EXPLICIT_ODP;
	config.buffer_size = 512 * KIB;
	set_up();
	userfault_fd = withhold(server.buffer);
	/* The QPs stay charged to the cgroup, and its OOM killer cannot select this process. */
	write_number("/sys/fs/cgroup/cgroup.procs", getpid());
	max_bytes = read_number(CGROUP "memory.current") + 2 * MIB;
	write_number(CGROUP "memory.max", max_bytes);
	fill_backlog(&client);
	used_bytes = read_number(CGROUP "memory.current");
	write_number(CGROUP "memory.max", INT64_MAX);
	note("memory.current is %ld, and memory.max %ld", used_bytes, max_bytes);
	CHECK(used_bytes > max_bytes - MIB && used_bytes <= max_bytes + CHARGE_SLACK);
	MUST(ibv_destroy_qp(server.qp));
	close(userfault_fd);
}
TEST(backlog_stays_within_memory_max, UC | WIRE_ONLY | SLOW)

#define OOM_MEMORY_MAX (24 * MIB)
#define OOM_QP_COUNT 4

/* Its child keeps the device's file open until the pipe is closed. */
__attribute__((noreturn)) static void run_oom_victim(int pipe_fd)
{
	const size_t size = 4 * OOM_MEMORY_MAX;
	uint8_t *target = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct endpoint *senders[OOM_QP_COUNT];
	struct transfer writes[OOM_QP_COUNT];
	char byte;

	config.registration = IMPLICIT_ODP;
	config.buffer_size = 256 * KIB;
	config.rnr_retries = RETRY_FOR_EVER;
	set_up();
	for (int i = 0; i < OOM_QP_COUNT; i++)
		senders[i] = another_connection(&client);
	if (!fork())
		_exit(read(pipe_fd, &byte, 1));
	write_number("/proc/self/oom_score_adj", 1000);
	for (size_t offset = 0; offset < size;) {
		for (int i = 0; i < OOM_QP_COUNT; i++, offset += config.buffer_size) {
			writes[i] = plan(senders[i], IBV_WR_RDMA_WRITE, 0, 0, config.buffer_size);
			writes[i].remote.entry[0].addr = (uintptr_t)target + offset;
			post_request(&writes[i]);
		}
		for (int i = 0; i < OOM_QP_COUNT; i++)
			expect_sent(&writes[i]);
	}
	FAIL("wrote %zu bytes with memory.max=%d", size, OOM_MEMORY_MAX);
}

static void oom_kills_one_process(void)
{
	int pipe_fds[2], status;
	pid_t victim;

	join_new_cgroup();
	write_number(CGROUP "memory.max", OOM_MEMORY_MAX);
	MUST(pipe(pipe_fds));
	MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
	victim = fork();
	CHECK(victim >= 0);
	if (!victim) {
		close(pipe_fds[1]);
		run_oom_victim(pipe_fds[0]);
	}
	CHECK_EQ(waitpid(victim, &status, 0), victim);
	CHECK_EQ(status, SIGKILL);
	EVENTUALLY(read_number(CGROUP "memory.current") < OOM_MEMORY_MAX / 2);
	CHECK_EQ(figure_in(CGROUP "memory.events", "oom_kill"), 1);
	/* The next case needs the cgroup to be empty. */
	close(pipe_fds[1]);
	CHECK(wait(NULL) > 0);
	set_up();
}
TEST(oom_kills_one_process, RC | SLOW)
