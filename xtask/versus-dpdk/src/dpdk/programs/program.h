/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * What DPDK's programs share. Each is a bare fast path on one port, with no
 * ARP, expiry or policy, and so a lower bound for a real program's cost.
 */
#pragma once

#define ALLOW_EXPERIMENTAL_API
#include <stdbool.h>

#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_malloc.h>

#define BURST 32

/* The heap that lies on huge pages, as a socket number. */
extern int shim_heap;
bool shim_reserve(size_t size);

/* What a program has learnt from the traffic, to be compared with ours. */
struct findings {
	uint64_t flows;
	uint64_t sum;
};

/* The first member of each program's own state. */
struct program {
	/* Returns how many of the frames it got through. */
	size_t (*run)(struct program *program, uint16_t port, size_t frames);
	/* Completes the findings, and frees the tables. May be NULL. */
	void (*close)(struct program *program);
	struct findings findings;
};

/* The two addresses that a frame leaves with. */
struct link_addresses {
	uint8_t destination[RTE_ETHER_ADDR_LEN];
	uint8_t source[RTE_ETHER_ADDR_LEN];
};

/* Returns false at a frame that the fast path cannot take. */
typedef bool burst_work(void *state, struct rte_mbuf **burst, uint16_t count);

static __rte_always_inline size_t run_bursts(burst_work *work, void *state,
					     uint16_t port, size_t frames)
{
	struct rte_mbuf *burst[BURST];
	size_t done = 0;

	while (done < frames) {
		uint16_t count = rte_eth_rx_burst(port, 0, burst, BURST);

		if (unlikely(!count || !work(state, burst, count) ||
			     rte_eth_tx_burst(port, 0, burst, count) != count))
			break;
		done += count;
	}
	return done;
}

/* Defines run_WORK, a loop with WORK inlined. */
#define DEFINE_RUN(work)                                                 \
	static size_t run_##work(struct program *program, uint16_t port, \
				 size_t frames)                          \
	{                                                                \
		return run_bursts(work, program, port, frames);          \
	}

static inline void *allocate(size_t size)
{
	return rte_zmalloc_socket(NULL, size, RTE_CACHE_LINE_SIZE, shim_heap);
}

static inline struct rte_ether_hdr *ethernet_of(struct rte_mbuf *frame)
{
	return rte_pktmbuf_mtod(frame, struct rte_ether_hdr *);
}

static inline void *network_of(struct rte_mbuf *frame)
{
	return ethernet_of(frame) + 1;
}

/* Whether the frame holds IPv4 without options. */
static inline bool is_plain_ipv4(struct rte_mbuf *frame)
{
	const struct rte_ipv4_hdr *ip = network_of(frame);

	return ethernet_of(frame)->ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4) &&
	       ip->version_ihl == RTE_IPV4_VHL_DEF;
}

/* A checksum whose data has grown by `change`, as in RFC 1624. */
static inline uint16_t adjust_checksum(uint16_t checksum, uint32_t change)
{
	uint32_t sum = (uint16_t)~checksum + change;

	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

/* The change to the header's sum when the time to live drops by one. */
#define ONE_HOP_LESS RTE_BE16(0xfeff)
