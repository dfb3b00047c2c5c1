// SPDX-License-Identifier: GPL-2.0
/*
 * fi_writedata between two endpoints of libfabric's efa provider, with every byte compared.
 *
 * usage: writedata COUNT
 */

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#include "expect.h"

#define SIZE 100000

struct side {
	struct fid_ep *ep;
	struct fid_cq *cq;
	struct fid_av *av;
	struct fid_mr *mr;
	char buffer[SIZE];
};

static struct fi_info *info;
static struct fid_domain *domain;
static struct side tx, rx;

static void open_domain(void)
{
	struct fi_info *hints = fi_allocinfo();
	struct fid_fabric *fabric;

	hints->caps = FI_MSG | FI_RMA;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = "efa";
	hints->domain_attr->cq_data_size = 4;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	EXPECT(!fi_getinfo(FI_VERSION(1, 18), NULL, NULL, 0, hints, &info));
	EXPECT(!fi_fabric(info->fabric_attr, &fabric, NULL));
	EXPECT(!fi_domain(fabric, info, &domain, NULL));
}

static void open_side(struct side *side)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_DATA };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };

	EXPECT(!fi_av_open(domain, &av_attr, &side->av, NULL));
	EXPECT(!fi_cq_open(domain, &attr, &side->cq, NULL));
	EXPECT(!fi_endpoint(domain, info, &side->ep, NULL));
	EXPECT(!fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV));
	EXPECT(!fi_ep_bind(side->ep, &side->av->fid, 0));
	EXPECT(!fi_enable(side->ep));
	EXPECT(!fi_mr_reg(domain, side->buffer, SIZE, FI_WRITE | FI_REMOTE_WRITE, 0, 0, 0, &side->mr,
			  NULL));
}

/* The peer becomes address 0. */
static void introduce(struct side *side, struct side *peer)
{
	char name[64];
	size_t len = sizeof(name);

	EXPECT(!fi_getname(&peer->ep->fid, name, &len));
	EXPECT(fi_av_insert(side->av, name, 1, NULL, 0, NULL) == 1);
}

static int poll_side(struct side *side, struct fi_cq_data_entry *entry)
{
	ssize_t count = fi_cq_read(side->cq, entry, 1);

	EXPECT(count == 1 || count == -FI_EAGAIN);
	return count == 1;
}

static void write_once(unsigned int number)
{
	size_t len = number % 2 ? 1 + number : SIZE - number;
	struct fi_cq_data_entry entry;
	int sent = 0, arrived = 0;
	ssize_t error;

	memset(tx.buffer, 1 + number % 251, len);
	/* The first waits for the provider's handshake. */
	while ((error = fi_writedata(tx.ep, tx.buffer, len, fi_mr_desc(tx.mr), number, 0,
				     (uintptr_t)rx.buffer, fi_mr_key(rx.mr), NULL)) == -FI_EAGAIN)
		EXPECT(!poll_side(&tx, &entry) && !poll_side(&rx, &entry));
	EXPECT(!error);

	while (!sent || !arrived) {
		sent += poll_side(&tx, &entry);
		if (poll_side(&rx, &entry)) {
			EXPECT(!arrived++ && entry.flags & FI_REMOTE_CQ_DATA && entry.data == number);
			EXPECT(!memcmp(tx.buffer, rx.buffer, len));
		}
	}
}

int main(int argc, char **argv)
{
	EXPECT(argc == 2);
	open_domain();
	open_side(&tx);
	open_side(&rx);
	introduce(&tx, &rx);
	introduce(&rx, &tx);
	for (int number = 0; number < atoi(argv[1]); number++)
		write_once(number);
	return 0;
}
