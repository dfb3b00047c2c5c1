// SPDX-License-Identifier: GPL-2.0
/*
 * Verified traffic of every service that two devices have, until SIGTERM or until it is cut.
 *
 * usage: traffic roce|efa CLIENT-DEVICE SERVER-DEVICE PATIENCE-SECONDS
 *
 * Prints "flowing" whenever all connections have moved more data. However it ends, each request
 * must complete exactly once, unless its device has reported DEVICE_FATAL. The last line is then
 * "stopped", "cut: STATUS" or "fatal: HOST...". Anything else is a failure.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "fixture.h"
#include "hosts.h"

#define DEPTH 6
/* Long enough for TID RDMA. */
#define LONG (80 * KIB)
#define SHORT (12 * KIB)
#define OFFSETS PAGE
#define REPORT_SECONDS 0.1
#define REST_FACTOR 6
#define MOST_REST_US 500000
#define REMEMBERED 4096

/* An end, and the requests or receives that it has outstanding. A free slot has id 0. */
struct side {
	struct endpoint end;
	struct transfer slots[DEPTH];
	/* A slot that may or may not complete. */
	const struct transfer *doubtful;
	bool fatal;
};

/* A buffer holds noise that never changes, then a slot for each request, then for each receive. */
static struct connection {
	enum ibv_qp_type type;
	uint32_t longest;
	bool within_server, use_srq;
	enum registration registration;

	struct side client, server;
	uint32_t serial, latest_arrival, arrivals[REMEMBERED];
	uint64_t sent, arrived, recent;
} connections[] = {
	{ .type = IBV_QPT_RC, .longest = LONG },
	{ .type = IBV_QPT_RC, .longest = SHORT, .use_srq = true, .registration = EXPLICIT_ODP },
	{ .type = IBV_QPT_RC, .longest = SHORT, .within_server = true },
	{ .type = IBV_QPT_UC, .longest = SHORT },
	{ .type = IBV_QPT_UD, .longest = SHORT },
	{ .type = QPT_SRD, .longest = LONG },
	{ .type = QPT_SRD, .longest = SHORT, .within_server = true },
};

static bool on_efa;
static volatile sig_atomic_t ending;
static enum ibv_wc_status first_error;

/* The fixture takes the service from config. */
#define FOR_EACH(c)								\
	for (struct connection *c = connections;				\
	     c < connections + ARRAY_SIZE(connections); c++)			\
		if (config.type = c->type, (c->type == QPT_SRD) == on_efa)

static bool is_fatal(struct side *side)
{
	struct ibv_async_event event;

	while (poll_event(&side->end, &event))
		side->fatal |= event.event_type == IBV_EVENT_DEVICE_FATAL;
	ending |= side->fatal;
	return side->fatal;
}

/* The rings of a device that is gone may hold anything. */
#define REQUIRE(side, condition)						\
	do {									\
		if (!(condition)) {						\
			if (!is_fatal(side))					\
				FAIL("untrue: %s", #condition);			\
			return;							\
		}								\
	} while (0)

/* A call can fail a moment before the event comes. */
static void expect_success_or_fatal(struct side *side, int error)
{
	note("after error %d", error);
	EVENTUALLY(!error || is_fatal(side));
}

static bool is_reliable(const struct connection *c)
{
	return c->type == IBV_QPT_RC || c->type == QPT_SRD;
}

static size_t slot_offset(const struct connection *c, size_t slot, bool receive)
{
	return OFFSETS + c->longest + (receive ? DEPTH * c->longest + slot * SHORT :
				       slot * c->longest);
}

struct message {
	enum ibv_wr_opcode opcode;
	uint32_t offset, length;
};

/* Both ends know a message by its serial number. Most are short. */
static struct message message_of(const struct connection *c, uint32_t serial)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
	};
	uint64_t seed = serial * 0x9e3779b97f4a7c15;
	enum ibv_wr_opcode opcode = opcodes[is_reliable(c) ? next_random(&seed) % 3 : 0];
	uint32_t most = opcode == IBV_WR_SEND_WITH_IMM ? fitting(SHORT - GRH_SIZE) : c->longest;
	uint32_t length = most - next_random(&seed) % (most / 8);

	length = (length >> next_random(&seed) % 8) ?: 1;
	return (struct message){ opcode, next_random(&seed) % OFFSETS, length };
}

/* If ib_core has no memory for the call, the rxe provider's request is in the ring all the same. */
static void post(struct side *side, struct transfer *request)
{
	int error = try_request(request);

	if (error != ENOMEM) {
		expect_success_or_fatal(side, error);
		return;
	}
	side->doubtful = request;
	first_error = IBV_WC_GENERAL_ERR;
	ending = true;
}

static void fill_slots(struct connection *c)
{
	for (size_t slot = 0; slot < DEPTH && !ending; slot++) {
		struct transfer *receive = &c->server.slots[slot], *request = &c->client.slots[slot];

		if (!receive->id) {
			*receive = plan(&c->client.end, IBV_WR_SEND, 0, slot_offset(c, slot, true),
					SHORT - GRH_SIZE);
			receive->receive_id = receive->id;
			expect_success_or_fatal(&c->server, try_receive(receive));
		}
		if (!request->id) {
			struct message next = message_of(c, ++c->serial);
			size_t target = slot_offset(c, slot, false);
			bool reads = next.opcode == IBV_WR_RDMA_READ;

			*request = plan(&c->client.end, next.opcode, reads ? target : next.offset,
					reads ? next.offset : target, next.length);
			request->immediate = c->serial;
			post(&c->client, request);
		}
	}
}

static void check_request(struct connection *c, const struct transfer *request)
{
	const struct ibv_sge *local = request->local.entry;

	if (request->opcode == IBV_WR_SEND_WITH_IMM) {
		c->sent++;
		return;
	}
	REQUIRE(&c->client,
		!memcmp(start_of(local), start_of(request->remote.entry), local->length));
	c->recent++;
}

static void check_receive(struct connection *c, const struct transfer *receive,
			  const struct ibv_wc *wc)
{
	const uint8_t *data = start_of(receive->remote.entry) + receive_header_size();
	uint32_t serial = wc->imm_data;
	struct message message = message_of(c, serial);

	REQUIRE(&c->server, wc->byte_len == receive_header_size() + message.length);
	REQUIRE(&c->server, !memcmp(data, c->client.end.buffer + message.offset, message.length));
	REQUIRE(&c->server, c->arrivals[serial % REMEMBERED] != serial);
	REQUIRE(&c->server, c->type != IBV_QPT_RC || serial > c->latest_arrival);
	c->arrivals[serial % REMEMBERED] = c->latest_arrival = serial;
	c->arrived++;
	c->recent++;
}

/* A network can lose packets, its MTU can shrink and a peer can go. No key is ever wrong. */
static bool is_plausible(const struct connection *c, enum ibv_wc_status status)
{
	if (status == IBV_WC_WR_FLUSH_ERR)
		return true;
	if (c->type == QPT_SRD)
		return status == IBV_WC_RESP_TIMEOUT_ERR || status == IBV_WC_REM_INV_RD_REQ_ERR;
	return status == (c->type == IBV_QPT_UD ? IBV_WC_LOC_LEN_ERR : IBV_WC_RETRY_EXC_ERR);
}

static void take_completion(struct connection *c, struct side *side, const struct ibv_wc *wc)
{
	struct transfer *slot = side->slots;

	note("connection %td: %#lx completed with '%s'", c - connections, wc->wr_id,
	     ibv_wc_status_str(wc->status));
	while (slot < side->slots + DEPTH && slot->id != wc->wr_id)
		slot++;
	REQUIRE(side, wc->wr_id && slot < side->slots + DEPTH);
	slot->id = 0;
	if (c->type == QPT_SRD && wc->status == IBV_WC_REM_OP_ERR) {
		/* An unknown peer: a device that goes loses its address handles before its QPs. */
		EVENTUALLY(is_fatal(&c->server));
	} else if (wc->status != IBV_WC_SUCCESS) {
		REQUIRE(side, is_plausible(c, wc->status));
		if (!ending)
			first_error = wc->status;
		ending = true;
	} else if (side == &c->client) {
		check_request(c, slot);
	} else {
		check_receive(c, slot, wc);
	}
}

/* Returns whether the side has nothing left to wait for. */
static bool poll_side(struct connection *c, struct side *side)
{
	struct ibv_cq *cq = side == &c->client ? side->end.send_cq : side->end.recv_cq;
	struct ibv_wc wc;

	while (!side->fatal && ibv_poll_cq(cq, 1, &wc) == 1)
		take_completion(c, side, &wc);
	for (size_t slot = 0; slot < DEPTH; slot++)
		if (side->slots[slot].id && &side->slots[slot] != side->doubtful)
			return false;
	return true;
}

static void report_progress(void)
{
	bool all = true;

	FOR_EACH(c) {
		is_fatal(&c->client);
		is_fatal(&c->server);
		all &= c->recent >= DEPTH;
	}
	if (!all)
		return;
	puts("flowing");
	FOR_EACH(c)
		c->recent = 0;
}

/* Fails the QP with its requests under way. An SRQ keeps its receives. */
static void wind_up(struct connection *c, struct side *side)
{
	struct ibv_qp_attr error = { .qp_state = IBV_QPS_ERR };
	bool keeps = side == &c->server && c->use_srq;

	note("connection %td", c - connections);
	/* The call can fail for want of memory. */
	EVENTUALLY(!ibv_modify_qp(side->end.qp, &error, IBV_QP_STATE) || is_fatal(side));
	EVENTUALLY(is_fatal(side) || poll_side(c, side) || keeps);
}

static void check_ending(void)
{
	bool client_gone = false, server_gone = false;

	FOR_EACH(c) {
		wind_up(c, &c->client);
		wind_up(c, &c->server);
	}
	/* A second completion would find no slot. */
	linger();
	FOR_EACH(c) {
		poll_side(c, &c->client);
		poll_side(c, &c->server);
		CHECK(!is_reliable(c) || c->arrived >= c->sent || is_fatal(&c->server));
		client_gone |= !c->within_server && is_fatal(&c->client);
		server_gone |= is_fatal(&c->server);
	}
	if (client_gone || server_gone)
		printf("fatal:%s%s\n", client_gone ? " client" : "", server_gone ? " server" : "");
	else if (first_error)
		printf("cut: %s\n", ibv_wc_status_str(first_error));
	else
		puts("stopped");
}

static void open_connection(struct connection *c)
{
	config.buffer_size = slot_offset(c, DEPTH, true);
	config.registration = c->registration;
	config.use_srq = false;
	open_endpoint(&c->client.end, c->within_server ? &server_host : &client_host);
	config.use_srq = c->use_srq;
	open_endpoint(&c->server.end, &server_host);
	connect_endpoints(&c->client.end, &c->server.end);
}

/* Whatever causes the faults needs the CPU too, as does the traffic of other devices. */
static void rest(void)
{
	static clock_t rested;

	usleep(MIN(REST_FACTOR * (clock() - rested), MOST_REST_US));
	rested = clock();
}

static void stop(int signal __attribute__((unused)))
{
	ending = true;
}

int main(int argc, char **argv)
{
	double report_at = 0;

	CHECK_EQ(argc, 5);
	setlinebuf(stdout);
	signal(SIGTERM, stop);
	on_efa = !strcmp(argv[1], "efa");
	patience_seconds = atoi(argv[4]);
	config.max_sge = 1;
	config.max_inline = 0;
	config.no_flush = true;
	config.no_builders = !on_efa;
	config.rnr_retries = RETRY_FOR_EVER;
	find_host(&client_host, argv[2]);
	find_host(&server_host, argv[3]);
	FOR_EACH(c)
		open_connection(c);

	while (!ending) {
		FOR_EACH(c) {
			poll_side(c, &c->server);
			poll_side(c, &c->client);
			fill_slots(c);
		}
		if (now() > report_at) {
			report_progress();
			report_at = now() + REPORT_SECONDS;
		}
		rest();
	}
	check_ending();
	return 0;
}
