// SPDX-License-Identifier: MIT OR Apache-2.0
/* Routers on rte_fib and rte_fib6, with the checks that ours makes. */
#include "program.h"

#include <rte_fib.h>
#include <rte_fib6.h>

#define MAX_HOPS 256
/* A table's first level has an entry for each /24, and a group one for each value of a byte. */
#define FIRST_LEVEL (1UL << 24)
#define GROUP 256
/* What the tree behind a table takes for each route, and a little more. */
#define TREE_BYTES 400

/* An IPv4 address takes the first four bytes. */
struct route {
	uint8_t address[16];
	uint8_t len;
	uint8_t hop;
};

struct router {
	struct program program;
	struct rte_fib *ipv4;
	struct rte_fib6 *ipv6;
	uint64_t own_address;
	struct {
		struct link_addresses addresses;
	} __rte_aligned(16) hops[MAX_HOPS];
};

static inline uint64_t first_six(const void *bytes)
{
	return *(const unaligned_uint64_t *)bytes << 16;
}

static inline bool is_routable(uint32_t address)
{
	uint32_t first = address >> 24;

	return first != 0 && first != 127 && first < 224 &&
	       address >> 16 != (169 << 8 | 254);
}

static __rte_always_inline bool route4(void *state, struct rte_mbuf **burst,
				       uint16_t count)
{
	struct router *router = state;
	const uint64_t own_address = router->own_address;
	uint32_t destinations[BURST];
	uint64_t hops[BURST];

	for (unsigned int index = 0; index < count; index++) {
		const struct rte_ipv4_hdr *ip = network_of(burst[index]);

		destinations[index] = rte_be_to_cpu_32(ip->dst_addr);
	}
	rte_fib_lookup_bulk(router->ipv4, destinations, hops, count);
	for (unsigned int index = 0; index < count; index++) {
		struct rte_mbuf *frame = burst[index];
		struct rte_ether_hdr *ethernet = ethernet_of(frame);
		struct rte_ipv4_hdr *ip = network_of(frame);
		unsigned int len = rte_be_to_cpu_16(ip->total_length);

		if (unlikely(first_six(ethernet) != own_address ||
			     !is_plain_ipv4(frame) || len < sizeof(*ip) ||
			     len + RTE_ETHER_HDR_LEN > frame->data_len ||
			     ip->time_to_live <= 1 ||
			     (frame->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) !=
				     RTE_MBUF_F_RX_IP_CKSUM_GOOD ||
			     !is_routable(destinations[index]) ||
			     !is_routable(rte_be_to_cpu_32(ip->src_addr))))
			return false;
		memcpy(ethernet, &router->hops[hops[index]].addresses,
		       sizeof(struct link_addresses));
		ip->time_to_live--;
		ip->hdr_checksum = adjust_checksum(ip->hdr_checksum,
						   ONE_HOP_LESS);
	}
	return true;
}
DEFINE_RUN(route4)

static __rte_always_inline bool route6(void *state, struct rte_mbuf **burst,
				       uint16_t count)
{
	/* Link-local and multicast addresses start with this or more. */
	const uint8_t first_unroutable = 0xfe;
	struct router *router = state;
	const uint64_t own_address = router->own_address;
	uint8_t destinations[BURST][RTE_FIB6_IPV6_ADDR_SIZE];
	uint64_t hops[BURST];

	for (unsigned int index = 0; index < count; index++) {
		const struct rte_ipv6_hdr *ip = network_of(burst[index]);

		memcpy(destinations[index], ip->dst_addr, sizeof(ip->dst_addr));
	}
	rte_fib6_lookup_bulk(router->ipv6, destinations, hops, count);
	for (unsigned int index = 0; index < count; index++) {
		struct rte_mbuf *frame = burst[index];
		struct rte_ether_hdr *ethernet = ethernet_of(frame);
		struct rte_ipv6_hdr *ip = network_of(frame);
		size_t len = rte_be_to_cpu_16(ip->payload_len) + sizeof(*ip);

		if (unlikely(first_six(ethernet) != own_address ||
			     ethernet->ether_type != RTE_BE16(RTE_ETHER_TYPE_IPV6) ||
			     *(uint8_t *)ip >> 4 != 6 ||
			     len + RTE_ETHER_HDR_LEN > frame->data_len ||
			     ip->hop_limits <= 1 ||
			     ip->src_addr[0] >= first_unroutable ||
			     ip->dst_addr[0] >= first_unroutable))
			return false;
		memcpy(ethernet, &router->hops[hops[index]].addresses,
		       sizeof(struct link_addresses));
		ip->hop_limits--;
	}
	return true;
}
DEFINE_RUN(route6)

static void close_router(struct program *program)
{
	struct router *router = (struct router *)program;

	rte_fib_free(router->ipv4);
	rte_fib6_free(router->ipv6);
}

static bool load_ipv4(struct router *router, const struct route *routes,
		      size_t count)
{
	struct rte_fib_conf config = {
		.type = RTE_FIB_DIR24_8,
		.max_routes = count + 1,
		.dir24_8 = { .nh_sz = RTE_FIB_DIR24_8_2B, .num_tbl8 = 256 },
	};

	if (!shim_reserve(2 * FIRST_LEVEL + count * TREE_BYTES))
		return false;
	router->program.run = run_route4;
	router->ipv4 = rte_fib_create("ipv4", shim_heap, &config);
	for (const struct route *at = routes; at < routes + count; at++) {
		rte_be32_t address;

		memcpy(&address, at->address, sizeof(address));
		if (rte_fib_add(router->ipv4, rte_be_to_cpu_32(address),
				at->len, at->hop))
			return false;
	}
	return true;
}

static bool load_ipv6(struct router *router, const struct route *routes,
		      size_t count)
{
	size_t groups = count + 16384;
	struct rte_fib6_conf config = {
		.type = RTE_FIB6_TRIE,
		.max_routes = count + 1,
		.trie = { .nh_sz = RTE_FIB6_TRIE_4B, .num_tbl8 = groups },
	};

	if (!shim_reserve(4 * (FIRST_LEVEL + groups * GROUP) +
			  count * TREE_BYTES))
		return false;
	router->program.run = run_route6;
	router->ipv6 = rte_fib6_create("ipv6", shim_heap, &config);
	for (const struct route *at = routes; at < routes + count; at++)
		if (rte_fib6_add(router->ipv6, at->address, at->len, at->hop))
			return false;
	return true;
}

/* Every hop has the router's own address as its source. */
struct program *open_router(bool is_ipv6, const struct route *routes,
			    size_t route_count,
			    const struct link_addresses *hops, size_t hop_count)
{
	struct router *router = allocate(sizeof(*router));
	uint8_t own_address[sizeof(uint64_t)] = { 0 };

	if (!router || !hop_count || hop_count > MAX_HOPS)
		return NULL;
	router->program.close = close_router;
	memcpy(own_address, hops->source, sizeof(hops->source));
	router->own_address = first_six(own_address);
	for (size_t hop = 0; hop < hop_count; hop++)
		router->hops[hop].addresses = hops[hop];
	if (!(is_ipv6 ? load_ipv6 : load_ipv4)(router, routes, route_count))
		return NULL;
	return &router->program;
}
