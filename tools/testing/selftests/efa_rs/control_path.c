// SPDX-License-Identifier: GPL-2.0
/*
 * The verbs that become admin commands.
 *
 * usage: control_path DEVICE workload | sq_error | region PAGES | qp_time | mr_time PAGES
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "endpoint.h"
#include "expect.h"

#define PAGE 4096UL
/* A large region repeats this many pages. It is prime, so no part of a page list equals another. */
#define DISTINCT_PAGES 1021

static struct endpoint a, b;

/* Each page starts with its number, modulo DISTINCT_PAGES. */
static char *numbered_pages(size_t count)
{
	size_t lap = DISTINCT_PAGES * PAGE;
	char *start = mmap(NULL, count * PAGE + lap, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int file = memfd_create("pages", 0);

	EXPECT(start != MAP_FAILED && file >= 0 && !ftruncate(file, lap));
	for (size_t at = 0; at < count * PAGE; at += lap)
		EXPECT(mmap(start + at, lap, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file,
			    0) != MAP_FAILED);
	for (size_t page = 0; page < DISTINCT_PAGES; page++)
		*(size_t *)(start + page * PAGE) = page;
	return start;
}

/* Reads across the start of a page. */
static void check_page(struct ibv_mr *mr, char *pages, size_t page)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
	size_t *got = (size_t *)a.slots[0];

	got[0] = got[1] = -1;
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_read(qp, mr->rkey, (uintptr_t)pages + page * PAGE - sizeof(*got));
	ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)got, 2 * sizeof(*got));
	ibv_wr_set_ud_addr(qp, a.ah, b.qp->qp_num, QKEY);
	EXPECT(!ibv_wr_complete(qp));
	EXPECT(await(&a).status == IBV_WC_SUCCESS);
	EXPECT(got[0] == 0 && got[1] == page % DISTINCT_PAGES);
}

/* Neither end of the region is aligned. */
static void region(size_t count)
{
	char *pages = numbered_pages(count);
	struct ibv_mr *mr;

	EXPECT(mr = ibv_reg_mr(b.pd, pages + 100, count * PAGE - 200, IBV_ACCESS_REMOTE_READ));
	for (size_t page = 1; page < count; page += 1 + count / 64)
		check_page(mr, pages, page);
	check_page(mr, pages, count - 1);
	EXPECT(!ibv_dereg_mr(mr));
}

static void datagram_qp(void)
{
	struct ibv_cq *cq = ibv_cq_ex_to_cq(a.cq);
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 64, 64, 1, 1, 0 }, .qp_type = IBV_QPT_UD
	};
	struct ibv_qp *qp;

	EXPECT(qp = ibv_create_qp(a.pd, &attr));
	EXPECT(!ibv_destroy_qp(qp));
}

/* Every command that a process can cause. Exiting destroys what is left. */
static void workload(void)
{
	struct ibv_ah_attr address = { .is_global = 1, .port_num = 1 };
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	struct ibv_ah *second;

	EXPECT(!ibv_query_gid(a.context, 1, 0, &address.grh.dgid));
	EXPECT(second = ibv_create_ah(a.pd, &address));
	EXPECT(!ibv_destroy_ah(second));
	region(4);
	region(5);
	region(5000);
	datagram_qp();
	EXPECT(!ibv_query_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_QKEY, &init));
	EXPECT(attr.qp_state == IBV_QPS_RTS && attr.qkey == QKEY);
	set_state(&a, IBV_QPS_ERR);
	set_state(&a, IBV_QPS_RESET);
	EXPECT(!ibv_close_device(a.context) && !ibv_close_device(b.context));
}

/* The model must be set to move the QP to SQE, which the driver learns only from its caller. */
static void recover_from_sq_error(void)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	EXPECT(!ibv_query_qp(a.qp, &attr, IBV_QP_STATE, &init) && attr.qp_state == IBV_QPS_SQE);
	attr = (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS, .cur_qp_state = IBV_QPS_SQE };
	EXPECT(!ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_CUR_STATE));
	region(2);
}

static double now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static int ascending(const void *left, const void *right)
{
	return (*(double *)left > *(double *)right) - (*(double *)left < *(double *)right);
}

/* Prints the median time to make and destroy a region of `count` pages, or for none a QP. */
static void measure(size_t count)
{
	char *pages = numbered_pages(count ?: 1);
	double times[301];
	struct ibv_mr *mr;

	for (int i = 0; i < 301; i++) {
		double start = now_us();

		if (count)
			EXPECT((mr = ibv_reg_mr(a.pd, pages, count * PAGE, IBV_ACCESS_REMOTE_READ)) &&
			       !ibv_dereg_mr(mr));
		else
			datagram_qp();
		times[i] = now_us() - start;
	}
	qsort(times, 301, sizeof(*times), ascending);
	printf("%.1f\n", times[150]);
}

int main(int argc, char **argv)
{
	size_t pages = argc == 4 ? strtoul(argv[3], NULL, 10) : 0;

	EXPECT(argc >= 3);
	open_endpoint(&a, argv[1], (struct options){ .channel = true });
	open_endpoint(&b, argv[1], (struct options){ .unsolicited = true, .impatient = true });
	join(&a, &b);
	if (!strcmp(argv[2], "workload"))
		workload();
	else if (!strcmp(argv[2], "sq_error"))
		recover_from_sq_error();
	else if (!strcmp(argv[2], "region") && pages)
		region(pages);
	else if (!strcmp(argv[2], "qp_time") || (!strcmp(argv[2], "mr_time") && pages))
		measure(pages);
	else
		errx(2, "usage: control_path DEVICE workload | sq_error | region PAGES | qp_time | "
			"mr_time PAGES");
	return 0;
}
