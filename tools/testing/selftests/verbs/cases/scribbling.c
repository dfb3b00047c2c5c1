// SPDX-License-Identifier: GPL-2.0
/* An unprivileged process that overwrites all that its provider has mapped harms only itself. */
#include <grp.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

#define NOBODY 65534
#define ROUNDS 4
#define SCRIBBLES 200
/* Not the bystanders', which a damaged datagram could otherwise reach by right. */
#define OWN_QKEY 0x5eed

static struct endpoint sender, receiver;

static struct transfer next_transfer(void)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM };
	static unsigned int turn;

	return plan(&sender, opcodes[config.type != IBV_QPT_UD && turn++ % 2], 0, 0, fitting(3000));
}

/* The provider trusts its rings. When it crashes, the scribbling goes on without it. */
static void halt_thread(int signal __attribute__((unused)))
{
	for (;;)
		pause();
}

static void *post_blindly(void *unused __attribute__((unused)))
{
	for (;; sched_yield()) {
		struct transfer transfer = next_transfer();
		struct ibv_wc wc;

		try_receive(&transfer);
		try_request(&transfer);
		ibv_req_notify_cq(receiver.recv_cq, 0);
		ibv_poll_cq(sender.send_cq, 1, &wc);
		ibv_poll_cq(receiver.recv_cq, 1, &wc);
	}
	return NULL;
}

/* Most of a mapping is unused and zero, so this aims at or just behind a word that is not. */
static void scribble_once(uint64_t *seed)
{
	const struct mapping *mapping = &mappings[next_random(seed) % mapping_count];
	size_t at = next_random(seed) % mapping->count;
	uint32_t noise = (uint32_t)next_random(seed) >> next_random(seed) % 32;

	for (size_t left = mapping->count; left && !mapping->words[at]; left--)
		at = (at + 1) % mapping->count;
	if (next_random(seed) % 2)
		at = (at + next_random(seed) % 4) % mapping->count;
	mapping->words[at] = next_random(seed) % 2 ? noise : mapping->words[at] ^ (noise & -noise);
}

static void overwrite_everything(uint64_t *seed)
{
	for (size_t i = 0; i < mapping_count; i++)
		for (size_t at = 0; at < mappings[i].count; at++)
			mappings[i].words[at] = next_random(seed);
}

static void set_up_as_nobody(void)
{
	MUST(setgroups(0, NULL) ?: setgid(NOBODY) ?: setuid(NOBODY));
	config.qkey = OWN_QKEY;
	config.rnr_retries = RETRY_FOR_EVER;
	record_mappings();
	open_endpoint(&sender, &client_host);
	open_endpoint(&receiver, &server_host);
	connect_endpoints(&sender, &receiver);
	/* Each end has two CQs and a receive queue. */
	CHECK(mapping_count >= 6);
	for (size_t i = 0; i < mapping_count; i++)
		MUST(mprotect((void *)mappings[i].words, mappings[i].count * sizeof(uint32_t),
			      PROT_READ | PROT_WRITE));
	for (unsigned int i = 0; i < config.depth; i++) {
		struct transfer transfer = next_transfer();

		start(&transfer);
		finish(&transfer);
	}
}

__attribute__((noreturn)) static void scribble(uint64_t seed)
{
	sigset_t crashes;
	pthread_t thread;

	set_up_as_nobody();
	signal(SIGSEGV, halt_thread);
	signal(SIGABRT, halt_thread);
	/* Providers complain of what they find. */
	close(STDERR_FILENO);
	MUST(pthread_create(&thread, NULL, post_blindly, NULL));
	/* A fault of this thread's must still end the process. */
	sigfillset(&crashes);
	MUST(pthread_sigmask(SIG_BLOCK, &crashes, NULL));
	for (int i = 0; i < SCRIBBLES; i++) {
		scribble_once(&seed);
		if (i % 8 == 0)
			usleep(500);
	}
	overwrite_everything(&seed);
	linger();
	_exit(EXIT_SUCCESS);
}

/* A provider whose ring header is damaged writes anywhere, so a child must not share these. */
static void set_up_bystanders(void)
{
	record_mappings();
	set_up();
	CHECK(mapping_count >= 6);
	for (size_t i = 0; i < mapping_count; i++)
		MUST(madvise((void *)mappings[i].words, mappings[i].count * sizeof(uint32_t),
			     MADV_DONTFORK));
}

static void harms_no_other_process(void)
{
	set_up_bystanders();
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		pid_t child = fork();
		int status;

		note("round %lu", round);
		CHECK(child >= 0);
		if (!child) {
			config.use_srq = round % 2 && config.type != QPT_SRD;
			scribble((round + 16 * config.type) * 0x9e3779b97f4a7c15);
		}
		do {
			check_works(&client);
			usleep(2000);
		} while (!waitpid(child, &status, WNOHANG));
		CHECK_EQ(status, 0);
	}
	expect_no_event(&client);
	expect_no_event(&server);
}
TEST(harms_no_other_process, ANY | SRD | SLOW)
