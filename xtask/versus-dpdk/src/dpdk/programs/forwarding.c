// SPDX-License-Identifier: MIT OR Apache-2.0
/* Programs that need no table. */
#include <rte_udp.h>

#include "program.h"

static inline void touch_frame(struct rte_mbuf *frame)
{
	ethernet_of(frame)->src_addr.addr_bytes[RTE_ETHER_ADDR_LEN - 1]++;
}

static __rte_always_inline bool touch(void *state __rte_unused,
				      struct rte_mbuf **burst, uint16_t count)
{
	for (unsigned int index = 0; index < count; index++)
		touch_frame(burst[index]);
	return true;
}
DEFINE_RUN(touch)

static __rte_always_inline bool metadata(void *state, struct rte_mbuf **burst,
					 uint16_t count)
{
	struct program *program = state;
	uint64_t sum = 0;

	for (unsigned int index = 0; index < count; index++) {
		struct rte_mbuf *frame = burst[index];
		uint64_t flags = frame->ol_flags;

		touch_frame(frame);
		if ((flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) ==
			    RTE_MBUF_F_RX_IP_CKSUM_GOOD &&
		    (flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) !=
			    RTE_MBUF_F_RX_L4_CKSUM_BAD)
			sum += frame->pkt_len;
		if (flags & RTE_MBUF_F_RX_RSS_HASH)
			sum += (uint64_t)frame->hash.rss << 32;
	}
	program->findings.sum += sum;
	return true;
}
DEFINE_RUN(metadata)

static __rte_always_inline bool only_ip(void *state __rte_unused,
					struct rte_mbuf **burst, uint16_t count)
{
	for (unsigned int index = 0; index < count; index++) {
		rte_be16_t type = ethernet_of(burst[index])->ether_type;

		if (unlikely(type != RTE_BE16(RTE_ETHER_TYPE_IPV4) &&
			     type != RTE_BE16(RTE_ETHER_TYPE_IPV6)))
			return false;
	}
	return true;
}
DEFINE_RUN(only_ip)

/* It takes every frame for UDP over IPv4, which ours has to find out. */
static __rte_always_inline bool tx_checksum(void *state __rte_unused,
					    struct rte_mbuf **burst,
					    uint16_t count)
{
	for (unsigned int index = 0; index < count; index++) {
		struct rte_mbuf *frame = burst[index];
		struct rte_ipv4_hdr *ip = network_of(frame);
		uint8_t header_len = rte_ipv4_hdr_len(ip);
		struct rte_udp_hdr *udp = RTE_PTR_ADD(ip, header_len);

		frame->l2_len = RTE_ETHER_HDR_LEN;
		frame->l3_len = header_len;
		frame->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM |
				  RTE_MBUF_F_TX_UDP_CKSUM;
		ip->hdr_checksum = 0;
		udp->dgram_cksum = rte_ipv4_phdr_cksum(ip, frame->ol_flags);
	}
	return true;
}
DEFINE_RUN(tx_checksum)

#define DEFINE_OPEN(work)                                             \
	struct program *open_##work(void)                             \
	{                                                             \
		struct program *program = allocate(sizeof(*program)); \
                                                                      \
		if (program)                                          \
			program->run = run_##work;                    \
		return program;                                       \
	}
DEFINE_OPEN(touch)
DEFINE_OPEN(metadata)
DEFINE_OPEN(only_ip)
DEFINE_OPEN(tx_checksum)

size_t run_program(struct program *program, uint16_t port, size_t frames)
{
	return program->run(program, port, frames);
}

struct findings close_program(struct program *program)
{
	struct findings findings;

	if (program->close)
		program->close(program);
	findings = program->findings;
	rte_free(program);
	return findings;
}
