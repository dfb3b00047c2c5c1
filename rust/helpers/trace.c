// SPDX-License-Identifier: GPL-2.0

/* This comes after all other helpers, so that their headers' tracepoints are not defined here. */
#ifndef __BINDGEN__
#define CREATE_TRACE_POINTS
#endif
#include <trace/events/softverbs.h>

EXPORT_TRACEPOINT_SYMBOL_GPL(softverbs_packet);
EXPORT_TRACEPOINT_SYMBOL_GPL(softverbs_retransmit);
EXPORT_TRACEPOINT_SYMBOL_GPL(softverbs_qp_state);

HELPER(void, trace_packet, const char *device, const char *way, const char *opcode, u32 dest_qpn,
       u64 psn, u32 len)
{
	trace_softverbs_packet(device, way, opcode, dest_qpn, psn, len);
}

HELPER(void, trace_retransmit, const char *device, u32 qpn, u64 psn, u32 packets)
{
	trace_softverbs_retransmit(device, qpn, psn, packets);
}

HELPER(void, trace_qp_state, const char *device, u32 qpn, u32 from, u32 to)
{
	trace_softverbs_qp_state(device, qpn, from, to);
}
