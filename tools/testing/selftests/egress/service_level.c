// SPDX-License-Identifier: GPL-2.0
/*
 * service_level SOURCE SINK SERVICE_LEVEL ud|uc|rc...
 *
 * Sends one message with SERVICE_LEVEL on each service, and on RC or SRD also reads.
 */
#include <stdlib.h>

#include "endpoint.h"

int main(int argc, char **argv)
{
	struct endpoint source, sink;
	int service_level;

	CHECK(argc > 4);
	open_endpoint(&source, argv[1]);
	open_endpoint(&sink, argv[2]);
	service_level = atoi(argv[3]);
	for (int i = 4; i < argc; i++) {
		enum ibv_qp_type type = parse_qp_type(argv[i]);
		struct sender from = create_sender(&source, type, service_level);
		struct sender to = create_sender(&sink, type, service_level);

		connect_senders(&from, &to, service_level);
		post_receive(&to);
		post_send(&from, IBV_WR_SEND, 512);
		wait_for_completions(&to, 1, "the receive");
		wait_for_completions(&from, 1, "the SEND");
		if (type == IBV_QPT_RC) {
			post_send(&from, IBV_WR_RDMA_READ, 128 << 10);
			wait_for_completions(&from, 1, "the READ");
		}
	}
	return 0;
}
