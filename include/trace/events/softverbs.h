/* SPDX-License-Identifier: GPL-2.0 */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM softverbs

#if !defined(_TRACE_SOFTVERBS_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_SOFTVERBS_H

#include <linux/tracepoint.h>

TRACE_EVENT(softverbs_packet,
	TP_PROTO(const char *device, const char *way, const char *opcode, u32 dest_qpn, u64 psn,
		 u32 len),
	TP_ARGS(device, way, opcode, dest_qpn, psn, len),

	TP_STRUCT__entry(
		__string(device, device)
		__string(way, way)
		__string(opcode, opcode)
		__field(u64, psn)
		__field(u32, dest_qpn)
		__field(u32, len)
	),

	TP_fast_assign(
		__assign_str(device);
		__assign_str(way);
		__assign_str(opcode);
		__entry->psn = psn;
		__entry->dest_qpn = dest_qpn;
		__entry->len = len;
	),

	TP_printk("%s %s %s dest_qpn=%u psn=%llu len=%u", __get_str(device), __get_str(way),
		  __get_str(opcode), __entry->dest_qpn, __entry->psn, __entry->len)
);

TRACE_EVENT(softverbs_retransmit,
	TP_PROTO(const char *device, u32 qpn, u64 psn, u32 packets),
	TP_ARGS(device, qpn, psn, packets),

	TP_STRUCT__entry(
		__string(device, device)
		__field(u32, qpn)
		__field(u64, psn)
		__field(u32, packets)
	),

	TP_fast_assign(
		__assign_str(device);
		__entry->qpn = qpn;
		__entry->psn = psn;
		__entry->packets = packets;
	),

	TP_printk("%s qpn=%u psn=%llu packets=%u", __get_str(device), __entry->qpn, __entry->psn,
		  __entry->packets)
);

/* The values of enum ib_qp_state, which are part of the user ABI. */
#define show_qp_state(state)								\
	__print_symbolic(state, { 0, "RESET" }, { 1, "INIT" }, { 2, "RTR" }, { 3, "RTS" },	\
			 { 4, "SQD" }, { 5, "SQE" }, { 6, "ERR" })

TRACE_EVENT(softverbs_qp_state,
	TP_PROTO(const char *device, u32 qpn, u32 from, u32 to),
	TP_ARGS(device, qpn, from, to),

	TP_STRUCT__entry(
		__string(device, device)
		__field(u32, qpn)
		__field(u32, from)
		__field(u32, to)
	),

	TP_fast_assign(
		__assign_str(device);
		__entry->qpn = qpn;
		__entry->from = from;
		__entry->to = to;
	),

	TP_printk("%s qpn=%u %s -> %s", __get_str(device), __entry->qpn,
		  show_qp_state(__entry->from), show_qp_state(__entry->to))
);

#endif

#include <trace/define_trace.h>
