// SPDX-License-Identifier: GPL-2.0
/*
 * SRD through the stock efa provider.
 *
 * usage: srd_test SENDING-DEVICE RECEIVING-DEVICE CASE
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "endpoint.h"
#include "expect.h"

#define SEND IBV_WR_SEND_WITH_IMM
#define WRITE IBV_WR_RDMA_WRITE_WITH_IMM
#define FEATURE_MISMATCH 18
/* Every so many of the messages of a mixed stream is a SEND, so SENDs have slots of their own. */
#define SEND_EVERY 4

static const struct options plain, unsolicited = { .unsolicited = true };
static struct endpoint tx, rx;
static char **devices;

static void start(struct options sender, struct options receiver)
{
	open_endpoint(&tx, devices[0], sender);
	open_endpoint(&rx, devices[1], receiver);
	join(&tx, &rx);
}

static double now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

/* Mostly one packet, and now and then several. */
static uint32_t length_of(uint32_t id)
{
	return 4 + (id % 31 ? id % 61 : id * 977 % (SLOT_SIZE - 4));
}

static void post_message(enum ibv_wr_opcode opcode, uint32_t id)
{
	memset(tx.slots[id % SLOTS], 1 + id % 251, length_of(id));
	memcpy(tx.slots[id % SLOTS], &id, sizeof(id));
	post(&tx, opcode, id, length_of(id));
}

/* The sender's slot must not have been used again. */
static void check_message(struct completion *got, unsigned int slot)
{
	EXPECT(got->status == IBV_WC_SUCCESS && got->len == length_of(got->immediate));
	EXPECT(!memcmp(rx.slots[slot], tx.slots[got->immediate % SLOTS], got->len));
}

/*
 * Sends `total` messages and checks each as it is reported. If the window can fill its queue, the
 * receiver looks away until the sender has long been stuck. Returns how many came after a later one.
 */
static unsigned int stream(uint32_t total, bool mixed, uint32_t window)
{
	uint32_t posted = 0, arrived = 0, done = 0, receives = 0, latest = 0, late = 0;
	bool *sent = calloc(total, 1), *seen = calloc(total, 1);
	static struct completion got[DEPTH];
	bool looking_away = window > CQ_ENTRIES;
	double progress_at = 0;

	start(unsolicited, unsolicited);
	for (; mixed && receives < 16; receives++)
		post_receive(&rx, receives + 1, receives * SEND_EVERY);

	while (arrived < total || done < total) {
		while (posted < total && posted - done < window &&
		       (posted < SLOTS || (seen[posted - SLOTS] && sent[posted - SLOTS]))) {
			post_message(mixed && posted % SEND_EVERY == 0 ? SEND : WRITE, posted);
			posted++;
		}
		for (int i = 0, n = drain(&tx, got, DEPTH); i < n; i++, done++) {
			EXPECT(got[i].status == IBV_WC_SUCCESS && !sent[got[i].id]);
			sent[got[i].id] = true;
			progress_at = now_us();
		}
		if (looking_away && (done < CQ_ENTRIES / 2 || now_us() < progress_at + 500e3))
			continue;
		looking_away = false;
		for (int i = 0, n = drain(&rx, got, DEPTH); i < n; i++, arrived++) {
			uint32_t id = got[i].immediate;

			EXPECT(id < posted && !seen[id]);
			seen[id] = true;
			late += id < latest;
			latest = id > latest ? id : latest;
			if (!mixed || id % SEND_EVERY) {
				EXPECT(got[i].opcode == IBV_WC_RECV_RDMA_WITH_IMM);
				EXPECT(got[i].unsolicited && !got[i].id);
				check_message(&got[i], id % SLOTS);
				continue;
			}
			/* There are as many receives as SENDs, so a write that took one would hang this. */
			EXPECT(got[i].opcode == IBV_WC_RECV && !got[i].unsolicited);
			check_message(&got[i], (got[i].id - 1) * SEND_EVERY);
			if (receives++ < total / SEND_EVERY)
				post_receive(&rx, got[i].id, (got[i].id - 1) * SEND_EVERY);
		}
	}
	usleep(100e3);
	EXPECT(!drain(&rx, got, 1) && !drain(&tx, got, 1));
	printf("%u messages, %u out of order\n", total, late);
	return late;
}

static void unsolicited_writes(void)
{
	EXPECT(getenv("WRITES"));
	stream(atoi(getenv("WRITES")), false, DEPTH);
}

static void mixed_with_sends(void)
{
	stream(4000, true, DEPTH);
}

/* Too few to fill the completion queue, which would reorder them too. */
static void reordered(void)
{
	EXPECT(stream(300, false, 32) > 30);
}

static void solicited_writes(void)
{
	struct completion got;

	start((struct options){ .impatient = true }, plain);
	/* The first has several packets. */
	for (uint32_t id = 31; id <= 32; id++) {
		post_receive(&rx, 7, 0);
		post_message(WRITE, id);
		EXPECT(await(&tx).status == IBV_WC_SUCCESS);
		got = await(&rx);
		EXPECT(got.id == 7 && !got.unsolicited && got.opcode == IBV_WC_RECV_RDMA_WITH_IMM);
		check_message(&got, id);
	}
	post_message(WRITE, 1);
	EXPECT(await(&tx).status == IBV_WC_RNR_RETRY_EXC_ERR);
}

static void mismatch(void)
{
	struct completion got;

	for (int way = 0; way < 2; way++) {
		start(way ? plain : unsolicited, way ? unsolicited : plain);
		post_receive(&rx, 7, 0);
		for (uint32_t id = 31; id <= 32; id++) {
			post_message(WRITE, id);
			got = await(&tx);
			EXPECT(got.status != IBV_WC_SUCCESS && got.vendor_err == FEATURE_MISMATCH);
			EXPECT(!memcmp(rx.slots[id], rx.slots[0], SLOT_SIZE));
		}
		post_message(SEND, 1);
		EXPECT(await(&tx).status == IBV_WC_SUCCESS && await(&rx).id == 7);
	}
}

static void expect_write(uint32_t id, enum ibv_wc_status status)
{
	struct completion got;

	post_message(WRITE, id);
	EXPECT(await(&tx).status == status);
	if (status == IBV_WC_SUCCESS) {
		got = await(&rx);
		EXPECT(got.immediate == id);
		check_message(&got, id % SLOTS);
	}
}

static void errors(void)
{
	start(unsolicited, unsolicited);
	rx.mr->rkey ^= 1;
	expect_write(1, IBV_WC_REM_ACCESS_ERR);
	rx.mr->rkey ^= 1;
	tx.mr->lkey ^= 1;
	expect_write(2, IBV_WC_LOC_PROT_ERR);
	tx.mr->lkey ^= 1;
	EXPECT(!ibv_destroy_ah(rx.ah));
	expect_write(3, IBV_WC_REM_OP_ERR);
	join(&tx, &rx);
	expect_write(4, IBV_WC_SUCCESS);

	memset(rx.slots[5], 5, SLOT_SIZE);
	post(&tx, IBV_WR_RDMA_READ, 5, SLOT_SIZE);
	EXPECT(await(&tx).status == IBV_WC_SUCCESS && !memcmp(tx.slots[5], rx.slots[5], SLOT_SIZE));
	set_state(&rx, IBV_QPS_ERR);
	expect_write(6, IBV_WC_REM_INV_RD_REQ_ERR);
}

/* More than the completion queue holds. */
static void flush_and_reset(void)
{
	start(unsolicited, unsolicited);
	for (int id = 0; id < DEPTH; id++) {
		post_receive(&tx, id, 0);
		post_message(SEND, id);
	}
	set_state(&tx, IBV_QPS_ERR);
	for (int count = 0; count < 2 * DEPTH; count++)
		EXPECT(await(&tx).status == IBV_WC_WR_FLUSH_ERR);
	set_state(&tx, IBV_QPS_RESET);
	make_ready(&tx);
	expect_write(1, IBV_WC_SUCCESS);
}

static void events(void)
{
	struct ibv_cq *cq;
	void *context;

	start(unsolicited, (struct options){ .unsolicited = true, .channel = true });
	cq = ibv_cq_ex_to_cq(rx.cq);
	/* Armed before the completion and after it, by turns. */
	for (uint32_t id = 0; id < 100; id++) {
		EXPECT(id % 2 || !ibv_req_notify_cq(cq, 0));
		post_message(WRITE, id);
		EXPECT(await(&tx).status == IBV_WC_SUCCESS);
		EXPECT(id % 2 == 0 || !ibv_req_notify_cq(cq, 0));
		EXPECT(!ibv_get_cq_event(cq->channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
		EXPECT(drain(&rx, (struct completion[2]){}, 2) == 1);
	}
}

/* Rings at about the time that the doorbell falls asleep. */
static void drowsy_doorbell(void)
{
	start(unsolicited, unsolicited);
	for (uint32_t id = 0; id < 500; id++) {
		for (double until = now_us() + 1000 + random() % 2000; now_us() < until;)
			;
		expect_write(id, IBV_WC_SUCCESS);
	}
}

static void scribble_on(unsigned int *word, unsigned int *end)
{
	for (; word < end; word++)
		if (random() % 16 == 0)
			*word = random() % 2 ? mrand48() : random() % 3;
}

/* Rings and doorbells are what is mapped for writing only. */
static void scribbled_rings(void)
{
	char line[512], rights[8];
	void *from, *to;
	int found = 0;

	start(unsolicited, (struct options){ .channel = true });
	for (int id = 0; id < DEPTH; id++) {
		post_receive(&rx, id, id);
		post_message(id % 2 ? SEND : WRITE, id);
	}
	for (int round = 0; round < 30; round++) {
		FILE *maps = fopen("/proc/self/maps", "r");

		while (fgets(line, sizeof(line), maps))
			if (sscanf(line, "%p-%p %4s", &from, &to, rights) == 3 && !strcmp(rights, "-w-s")) {
				scribble_on(from, to);
				found++;
			}
		fclose(maps);
		if (round == 20)
			set_state(&rx, IBV_QPS_ERR);
		usleep(3000);
	}
	EXPECT(found == 30 * 10);
	start(unsolicited, unsolicited);
	expect_write(1, IBV_WC_SUCCESS);
}

/* Uses the device, says so, and keeps it open until the input ends. */
static void stay_open(void)
{
	start(unsolicited, (struct options){ .unsolicited = true, .channel = true });
	expect_write(1, IBV_WC_SUCCESS);
	puts("idle");
	fflush(stdout);
	getchar();
	expect_write(2, IBV_WC_SUCCESS);
}

/* For the benchmark: the median of three times from posting to arrival. */
static void after_idle(void)
{
	double sum = 0, least = 1e99, most = 0;

	start(unsolicited, unsolicited);
	expect_write(1, IBV_WC_SUCCESS);
	for (int round = 0; round < 3; round++) {
		double time;

		sleep(1);
		time = now_us();
		post(&tx, WRITE, 0, 64);
		EXPECT(await(&rx).status == IBV_WC_SUCCESS);
		time = now_us() - time;
		EXPECT(await(&tx).status == IBV_WC_SUCCESS);
		sum += time;
		least = time < least ? time : least;
		most = time > most ? time : most;
	}
	printf("us %.1f\n", sum - least - most);
}

#define CASE(run) { #run, run }

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = {
	CASE(unsolicited_writes), CASE(mixed_with_sends), CASE(reordered), CASE(solicited_writes),
	CASE(mismatch), CASE(errors), CASE(flush_and_reset), CASE(events), CASE(drowsy_doorbell),
	CASE(scribbled_rings), CASE(stay_open), CASE(after_idle),
};

int main(int argc, char **argv)
{
	devices = argv + 1;
	for (size_t i = 0; argc == 4 && i < sizeof(cases) / sizeof(*cases); i++)
		if (!strcmp(argv[3], cases[i].name)) {
			cases[i].run();
			return 0;
		}
	errx(2, "usage: srd_test SENDING-DEVICE RECEIVING-DEVICE CASE");
}
