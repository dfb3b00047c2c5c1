// SPDX-License-Identifier: GPL-2.0
/*
 * Sends, writes and reads through uDAPL with up to 32 segments, where dapltest stops at 4. uDAPL
 * hands the lists to verbs as they are, so empty segments with no valid key reach the driver.
 */
#include <dat2/udat.h>
#include <err.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SEGMENTS 32
#define STRIDE 2048
#define AREA (MAX_SEGMENTS * STRIDE)
#define PORT 7300
#define WAIT_US 30000000

#define MUST(call) must(call, #call)

struct side {
	DAT_EP_HANDLE endpoint;
	DAT_EVD_HANDLE connections, completions;
};

struct list {
	DAT_LMR_TRIPLET segments[MAX_SEGMENTS];
	int count;
	size_t length;
};

static struct {
	unsigned char source[AREA], target[AREA];
} memory;

static DAT_IA_HANDLE adapter;
static DAT_PZ_HANDLE zone;
static DAT_LMR_CONTEXT local_key;
static DAT_RMR_CONTEXT remote_key;
static struct side active, passive;

static void must(DAT_RETURN status, const char *call)
{
	const char *major = "", *minor = "";

	if (status == DAT_SUCCESS)
		return;
	dat_strerror(status, &major, &minor);
	errx(1, "%s: %s %s", call, major, minor);
}

static DAT_EVENT expect(DAT_EVD_HANDLE dispatcher, DAT_EVENT_NUMBER number)
{
	DAT_EVENT event;
	DAT_COUNT more;

	MUST(dat_evd_wait(dispatcher, WAIT_US, 1, &event, &more));
	if (event.event_number != number)
		errx(1, "event %#x instead of %#x", event.event_number, number);
	return event;
}

static size_t complete(const struct side *side)
{
	DAT_EVENT event = expect(side->completions, DAT_DTO_COMPLETION_EVENT);
	DAT_DTO_COMPLETION_EVENT_DATA *done = &event.event_data.dto_completion_event_data;

	if (done->status != DAT_DTO_SUCCESS)
		errx(1, "completion with status %d", done->status);
	return done->transfered_length;
}

static void open_side(struct side *side)
{
	DAT_EP_ATTR attr = {
		.service_type = DAT_SERVICE_TYPE_RC,
		.max_message_size = AREA,
		.max_rdma_size = AREA,
		.max_recv_dtos = 4,
		.max_request_dtos = 4,
		.max_recv_iov = MAX_SEGMENTS,
		.max_request_iov = MAX_SEGMENTS,
		.max_rdma_read_in = 4,
		.max_rdma_read_out = 4,
		.max_rdma_read_iov = MAX_SEGMENTS,
		.max_rdma_write_iov = MAX_SEGMENTS,
	};

	MUST(dat_evd_create(adapter, 8, NULL, DAT_EVD_CONNECTION_FLAG, &side->connections));
	MUST(dat_evd_create(adapter, 16, NULL, DAT_EVD_DTO_FLAG, &side->completions));
	MUST(dat_ep_create(adapter, zone, side->completions, side->completions, side->connections,
			   &attr, &side->endpoint));
}

static void connect_to_self(char *name)
{
	DAT_REGION_DESCRIPTION region = { .for_va = &memory };
	DAT_EVD_HANDLE errors = DAT_HANDLE_NULL, requests;
	DAT_PSP_HANDLE listener;
	DAT_LMR_HANDLE handle;
	DAT_IA_ATTR attr;
	DAT_EVENT event;

	MUST(dat_ia_open(name, 8, &errors, &adapter));
	MUST(dat_ia_query(adapter, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
	MUST(dat_pz_create(adapter, &zone));
	MUST(dat_lmr_create(adapter, DAT_MEM_TYPE_VIRTUAL, region, sizeof(memory), zone,
			    DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &handle, &local_key, &remote_key,
			    NULL, NULL));
	open_side(&active);
	open_side(&passive);

	MUST(dat_evd_create(adapter, 8, NULL, DAT_EVD_CR_FLAG, &requests));
	MUST(dat_psp_create(adapter, PORT, requests, DAT_PSP_CONSUMER_FLAG, &listener));
	MUST(dat_ep_connect(active.endpoint, attr.ia_address_ptr, PORT, WAIT_US, 0, NULL,
			    DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
	event = expect(requests, DAT_CONNECTION_REQUEST_EVENT);
	MUST(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, passive.endpoint, 0,
			   NULL));
	expect(active.connections, DAT_CONNECTION_EVENT_ESTABLISHED);
	expect(passive.connections, DAT_CONNECTION_EVENT_ESTABLISHED);
}

/* With holes, the first segment, the last and every third are empty. */
static struct list scattered(unsigned char *area, int count, bool holes)
{
	struct list list = { .count = count };

	for (int i = 0; i < count; i++) {
		if (holes && (i % 3 == 0 || i == count - 1)) {
			list.segments[i].lmr_context = ~local_key;
			continue;
		}
		list.segments[i] = (DAT_LMR_TRIPLET){
			.virtual_address = (uintptr_t)(area + i * STRIDE + i),
			.segment_length = 1 + i * 397 % 1500,
			.lmr_context = local_key,
		};
		list.length += list.segments[i].segment_length;
	}
	return list;
}

static unsigned char *start_of(const DAT_LMR_TRIPLET *segment)
{
	return (unsigned char *)(uintptr_t)segment->virtual_address;
}

static struct list contiguous(unsigned char *area, size_t length)
{
	return (struct list){
		.segments = { { (uintptr_t)area, length, local_key } },
		.count = 1,
		.length = length,
	};
}

/* Compares the whole target, so that a byte between two segments is noticed too. */
static void verify(const char *verb, const struct list *from, const struct list *to)
{
	static unsigned char message[AREA], expected[AREA];
	unsigned char *next = message;

	for (const DAT_LMR_TRIPLET *s = from->segments; s < from->segments + from->count; s++)
		for (size_t i = 0; i < s->segment_length; i++)
			*next++ = start_of(s)[i];
	memset(expected, 0, AREA);
	next = message;
	for (const DAT_LMR_TRIPLET *s = to->segments; s < to->segments + to->count; s++)
		for (size_t i = 0; i < s->segment_length; i++)
			expected[start_of(s) - memory.target + i] = *next++;
	if (memcmp(expected, memory.target, AREA))
		errx(1, "%s from %d segments to %d: wrong data", verb, from->count, to->count);
	memset(memory.target, 0, AREA);
}

static void transfer(int count, bool holes)
{
	struct list from = scattered(memory.source, count, holes);
	struct list to = scattered(memory.target, count, holes);
	struct list flat_from = contiguous(memory.source, from.length);
	struct list flat_to = contiguous(memory.target, from.length);
	DAT_RMR_TRIPLET remote = { .segment_length = from.length, .rmr_context = remote_key };
	DAT_COMPLETION_FLAGS flags = DAT_COMPLETION_DEFAULT_FLAG;
	DAT_DTO_COOKIE cookie = { 0 };

	MUST(dat_ep_post_recv(passive.endpoint, count, to.segments, cookie, flags));
	MUST(dat_ep_post_send(active.endpoint, count, from.segments, cookie, flags));
	complete(&active);
	if (complete(&passive) != from.length)
		errx(1, "send of %d segments: wrong length", count);
	verify("send", &from, &to);

	remote.virtual_address = (uintptr_t)memory.target;
	MUST(dat_ep_post_rdma_write(active.endpoint, count, from.segments, cookie, &remote, flags));
	complete(&active);
	verify("write", &from, &flat_to);

	remote.virtual_address = (uintptr_t)memory.source;
	MUST(dat_ep_post_rdma_read(active.endpoint, count, to.segments, cookie, &remote, flags));
	complete(&active);
	verify("read", &flat_from, &to);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: dapl_segments ADAPTER");
	for (int i = 0; i < AREA; i++)
		memory.source[i] = 1 + random() % 255;
	connect_to_self(argv[1]);
	for (int count = 1; count <= MAX_SEGMENTS; count++) {
		transfer(count, false);
		transfer(count, true);
	}
	puts("verified");
	return 0;
}
