// SPDX-License-Identifier: GPL-2.0
/* On-demand paging: memory that is absent, changes or goes away while the device uses it. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

static const struct mode {
	const char *name;
	unsigned int transports;
	enum registration registration;
} modes[] = {
	{ "explicit", ANY, EXPLICIT_ODP },
	{ "implicit", ANY, IMPLICIT_ODP },
};

static void set_up_odp(const struct mode *mode, enum backing backing)
{
	config.registration = mode->registration;
	config.backing = backing;
	set_up();
}

static void capabilities(void)
{
	const uint32_t ud = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
	const uint32_t uc = ud | IBV_ODP_SUPPORT_WRITE;
	const uint32_t rc = uc | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
	struct ibv_device_attr_ex device;

	set_up();
	MUST(ibv_query_device_ex(client.context, NULL, &device));
	CHECK_EQ(device.odp_caps.general_caps, IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT);
	/* RC has further bits, which this libibverbs cannot name. */
	CHECK_EQ(device.odp_caps.per_transport_caps.rc_odp_caps & rc, rc);
	CHECK_EQ(device.odp_caps.per_transport_caps.uc_odp_caps, uc);
	CHECK_EQ(device.odp_caps.per_transport_caps.ud_odp_caps, ud);
}
TEST(capabilities, RC | NO_TRAFFIC)

static const struct operation operations[] = {
	{ "send", ANY, IBV_WR_SEND },
	{ "write", CONNECTED, IBV_WR_RDMA_WRITE },
	{ "read", RC, IBV_WR_RDMA_READ },
	{ "fetch_add", RC, IBV_WR_ATOMIC_FETCH_AND_ADD },
	{ "atomic_write", RC, IBV_WR_ATOMIC_WRITE },
	{ "flush", RC, IBV_WR_FLUSH },
};

/* Both ends fault. The second transfer writes to pages that the first mapped for reading. */
static void unfaulted(const struct mode *mode, const struct operation *operation)
{
	struct transfer there, back;

	config.buffer_size = 48 * KIB;
	set_up_odp(mode, PRIVATE_FILE);
	there = plan(&client, operation->opcode, PAGE - 104, PAGE - 200, fitting(40001));
	back = plan(&server, operation->opcode, PAGE - 304, PAGE - 400, fitting(40001));
	perform(&there);
	perform(&back);
}
TEST_MATRIX(unfaulted, modes, operations, ANY)

#define WINDOW 8
#define SLOT (2 * PAGE)

/* Sends in flight together, each into pages of its own. */
static void send_window(int round)
{
	struct transfer sends[WINDOW];

	for (int i = 0; i < WINDOW; i++) {
		sends[i] = plan(&client, IBV_WR_SEND, i * SLOT + round, i * SLOT + PAGE - 500,
				fitting(4500));
		start(&sends[i]);
	}
	for (int i = 0; i < WINDOW; i++)
		finish(&sends[i]);
	verify_memory();
}

static void set_up_srq(const struct mode *mode, enum backing backing)
{
	config.use_srq = true;
	config.buffer_size = WINDOW * SLOT;
	set_up_odp(mode, backing);
}

static void srq_unfaulted(const struct mode *mode)
{
	set_up_srq(mode, UNTOUCHED);
	client.buffer = new_buffer(config.buffer_size, RESIDENT);
	client.mr = register_memory(&client, client.buffer, config.buffer_size, 0);
	send_window(0);
}
TEST_EACH(srq_unfaulted, modes, ANY | RC_ALSO_LOSSY)

static void drop_pages(uint8_t *buffer)
{
	MUST(madvise(buffer, config.buffer_size, MADV_DONTNEED));
}

static void swap_out(uint8_t *buffer)
{
	MUST(madvise(buffer, config.buffer_size, MADV_PAGEOUT));
}

/* While the child lives, a write has to copy the page first. */
static void share_with_child(uint8_t *buffer __attribute__((unused)))
{
	pid_t child = fork();

	if (!child) {
		usleep(1000);
		_exit(0);
	}
	CHECK_EQ(waitpid(child, NULL, 0), child);
}

/* None of these changes what the memory holds. */
static const struct disturbance {
	const char *name;
	unsigned int transports;
	enum backing backing;
	void (*apply)(uint8_t *buffer);
} disturbances[] = {
	{ "dontneed", ANY, SHARED_FILE, drop_pages },
	{ "remap", ANY, SHARED_FILE, map_again },
	{ "pageout", ANY, RESIDENT, swap_out },
	{ "fork", ANY, RESIDENT, share_with_child },
};

static atomic_int disturbances_made;
static atomic_bool calm;

static void *disturb(void *argument)
{
	const struct disturbance *disturbance = argument;

	while (!calm) {
		disturbance->apply(disturbances_made++ % 4 == 3 ? client.buffer : server.buffer);
		usleep(500);
	}
	return NULL;
}

static void srq_disturbed(const struct mode *mode, const struct disturbance *disturbance)
{
	pthread_t thread;

	set_up_srq(mode, disturbance->backing);
	MUST(pthread_create(&thread, NULL, disturb, (void *)disturbance));
	for (int round = 0; round < 4 || disturbances_made < 6; round++) {
		note("round %d", round);
		send_window(round % 512);
	}
	calm = true;
	MUST(pthread_join(thread, NULL));
}
TEST_MATRIX(srq_disturbed, modes, disturbances, ANY)

/* The device knows the old pages, and the receive is posted, before they are replaced. */
static void srq_follows_new_mapping(const struct mode *mode)
{
	struct transfer send;

	set_up_srq(mode, RESIDENT);
	send_window(0);
	send = plan(&client, IBV_WR_SEND, 1, PAGE - 500, fitting(4500));
	post_receive(&send);
	MUST(munmap(server.buffer, SLOT));
	CHECK(mmap(server.buffer, SLOT, PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == server.buffer);
	memset(model_of(server.buffer), 0, SLOT);
	post_request(&send);
	finish(&send);
}
TEST_EACH(srq_follows_new_mapping, modes, ANY)

/* The page is used once, so that the device has something to forget. */
static void unmapped(const struct mode *mode, const struct use *use)
{
	uint8_t *pages = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			      -1, 0);
	struct transfer transfer;
	struct ibv_sge *entry;

	CHECK(pages != MAP_FAILED);
	set_up_odp(mode, RESIDENT);
	transfer = plan(&client, use->opcode, 0, 0, 64);
	entry = entry_of(use, &transfer);
	entry->addr = (uintptr_t)pages + PAGE;
	entry->lkey = key_of(use, register_memory(owner_of(use), pages, 3 * PAGE, FULL_ACCESS));
	start(&transfer);
	expect_sent(&transfer);
	if (use->opcode == IBV_WR_SEND)
		expect_completion(server.recv_cq, transfer.receive_id, IBV_WC_SUCCESS);
	accept_contents(owner_of(use)->peer->buffer, receive_header_size() + 64);

	MUST(munmap(pages + PAGE, PAGE));
	expect_refusal(use, &transfer);
}
TEST_MATRIX(unmapped, modes, uses, ANY)

/* The kernel has no mapping of these pages, so touching one would be an oops. */
static void secret_memory_is_refused(const struct use *use)
{
	int secret = syscall(SYS_memfd_secret, 0);
	struct transfer transfer;
	struct ibv_sge *entry;
	uint8_t *page;

	CHECK(secret >= 0);
	MUST(ftruncate(secret, PAGE));
	page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, secret, 0);
	CHECK(page != MAP_FAILED);
	page[0] = 1;
	set_up_odp(&modes[0], RESIDENT);
	transfer = plan(&client, use->opcode, 0, 0, 64);
	entry = entry_of(use, &transfer);
	entry->addr = (uintptr_t)page;
	entry->lkey = key_of(use, register_memory(owner_of(use), page, PAGE, FULL_ACCESS));
	expect_refusal(use, &transfer);
}
TEST_EACH(secret_memory_is_refused, uses, RC)

/* The doorbell may be where the fault is taken. */
static void *post_in_thread(void *transfer)
{
	post_request(transfer);
	return NULL;
}

static void stuck_fault_stalls_no_other_qp(const struct mode *mode)
{
	struct transfer stuck, other;
	struct uffd_msg fault;
	pthread_t thread;
	int faults;

	set_up_srq(mode, RESIDENT);
	stuck = plan(&client, IBV_WR_SEND, 0, 0, 500);
	other = plan(another_connection(&client), IBV_WR_SEND, SLOT, SLOT, 500);
	faults = withhold(server.buffer);
	post_receive(&stuck);
	MUST(pthread_create(&thread, NULL, post_in_thread, &stuck));
	EVENTUALLY(read(faults, &fault, sizeof(fault)) == sizeof(fault));

	start(&other);
	finish(&other);
	expect_empty(server.recv_cq);

	close(faults);
	MUST(pthread_join(thread, NULL));
	finish(&stuck);
}
TEST_EACH(stuck_fault_stalls_no_other_qp, modes, ANY)

/* The stock provider lacks ibv_advise_mr(). Returns 0 or an errno. */
static int prefetch(struct ibv_sge range, uint32_t flags)
{
	const uint16_t needed = UVERBS_ATTR_F_MANDATORY;
	const struct ib_uverbs_attr attrs[] = {
		{ UVERBS_ATTR_ADVISE_MR_PD_HANDLE, 0, needed, .data = server.pd->handle },
		{ UVERBS_ATTR_ADVISE_MR_ADVICE, sizeof(uint64_t), needed,
		  .data = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE },
		{ UVERBS_ATTR_ADVISE_MR_FLAGS, sizeof(uint64_t), needed, .data = flags },
		{ UVERBS_ATTR_ADVISE_MR_SGE_LIST, sizeof(range), needed,
		  .data = (uintptr_t)&range },
	};
	const struct ib_uverbs_ioctl_hdr header = {
		.length = sizeof(header) + sizeof(attrs),
		.object_id = UVERBS_OBJECT_MR,
		.method_id = UVERBS_METHOD_ADVISE_MR,
		.num_attrs = ARRAY_SIZE(attrs),
		.driver_id = RDMA_DRIVER_RXE,
	};
	uint8_t message[sizeof(header) + sizeof(attrs)];

	memcpy(mempcpy(message, &header, sizeof(header)), attrs, sizeof(attrs));
	return ioctl(server.context->cmd_fd, RDMA_VERBS_IOCTL, message) ? errno : 0;
}

static int resident_pages(void *start, size_t pages)
{
	unsigned char present[pages];
	int count = 0;

	MUST(mincore(start, pages * PAGE, present));
	for (size_t i = 0; i < pages; i++)
		count += present[i] & 1;
	return count;
}

static void prefetch_brings_pages_in(const struct mode *mode)
{
	uint8_t *second;

	set_up_odp(mode, UNTOUCHED);
	second = server.buffer + 2 * PAGE;
	CHECK_EQ(resident_pages(server.buffer, 4), 0);
	MUST(prefetch(sge_at(server.mr, server.buffer, 2 * PAGE), IBV_ADVISE_MR_FLAG_FLUSH));
	CHECK_EQ(resident_pages(server.buffer, 2), 2);
	MUST(prefetch(sge_at(server.mr, second, 2 * PAGE), 0));
	EVENTUALLY(resident_pages(second, 2) == 2);
	fill(client.buffer, 0x5a, PAGE);
	check_works(&client);
}
TEST_EACH(prefetch_brings_pages_in, modes, RC)

static void prefetch_checks_its_list(void)
{
	const uint32_t now = IBV_ADVISE_MR_FLAG_FLUSH;
	struct ibv_sge range;

	set_up_odp(&modes[0], UNTOUCHED);
	range = sge_at(server.mr, server.buffer, PAGE);
	MUST(prefetch(range, now));
	range.lkey ^= 1;
	CHECK(prefetch(range, now) != 0);
	CHECK(prefetch(sge_at(server.mr, server.buffer, config.buffer_size + PAGE), now) != 0);
	range.lkey = register_memory(&server, server.buffer, PAGE, 0)->lkey;
	CHECK(prefetch(range, now) != 0);
}
TEST(prefetch_checks_its_list, RC | NO_TRAFFIC)

static uint8_t *untouched_range(size_t size, int rights)
{
	uint8_t *start = mmap(NULL, size, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(start != MAP_FAILED);
	MUST(madvise(start, size, MADV_NOHUGEPAGE));
	return start;
}

static void prefetch_ends_with_its_process(void)
{
	const size_t size = 1024 * MIB;
	uint8_t *range = untouched_range(size, PROT_READ | PROT_WRITE);
	pid_t child;

	set_up_odp(&modes[1], RESIDENT);
	child = fork();
	CHECK(child >= 0);
	if (!child)
		_exit(prefetch(sge_at(server.mr, range, size), IBV_ADVISE_MR_FLAG_FLUSH));
	EVENTUALLY(resident_pages(range, 1));
	MUST(kill(child, SIGKILL));
	CHECK_EQ(waitpid(child, NULL, 0), child);
	CHECK_EQ(resident_pages(range + size - PAGE, 1), 0);
}
TEST(prefetch_ends_with_its_process, RC | NO_TRAFFIC)

/* Pages this far apart each take four nodes of the region's table, of more than 512 bytes. */
#define SPARSE ((size_t)PAGE << 24)
#define SPARSE_PAGES 512

static void table_of_pages_is_charged(void)
{
	const char *statistics = "/sys/fs/cgroup/verbs_test/memory.stat";
	uint8_t *range = untouched_range(SPARSE_PAGES * SPARSE, PROT_READ);
	int64_t before;

	join_new_cgroup();
	set_up_odp(&modes[1], RESIDENT);
	before = figure_in(statistics, "slab");
	for (size_t i = 0; i < SPARSE_PAGES; i++) {
		struct transfer write = plan(&client, IBV_WR_RDMA_WRITE, 0, 0, 1);

		write.local.entry[0].addr = (uintptr_t)(range + i * SPARSE);
		post_request(&write);
		expect_sent(&write);
	}
	accept_contents(server.buffer, 1);
	CHECK(figure_in(statistics, "slab") - before > SPARSE_PAGES * 4 * 512 - CHARGE_SLACK);
}
TEST(table_of_pages_is_charged, RC | WIRE_ONLY | SLOW)
