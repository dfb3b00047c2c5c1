/* SPDX-License-Identifier: GPL-2.0 */
/* Finding a device and its IPv4 GID by the device's name alone. */
#ifndef HOSTS_H
#define HOSTS_H

#include <netinet/in.h>

#include "fixture.h"

static bool find_ipv4_gid(struct host *host, struct ibv_context *context)
{
	union ibv_gid gid;

	for (host->gid_index = 0; host->gid_index < 8; host->gid_index++)
		if (!ibv_query_gid(context, PORT, host->gid_index, &gid) && IN6_IS_ADDR_V4MAPPED(&gid))
			return true;
	return false;
}

static void find_host(struct host *host, char *device)
{
	struct ibv_context *context;

	host->device = device;
	find_device(host);
	context = MADE(ibv_open_device(host->handle));
	EVENTUALLY(find_ipv4_gid(host, context));
	MUST(ibv_close_device(context));
}

#endif
