// SPDX-License-Identifier: MIT OR Apache-2.0
/* A flow counter and a NAT, on rte_hash with bulk look-ups. */
#include "program.h"

#include <rte_hash.h>
#include <rte_hash_crc.h>
#include <rte_tcp.h>

#define MAX_HOPS 256
/* What rte_hash takes for each entry beside its key, and a little more. */
#define HASH_BYTES 48
#define IS_FRAGMENT RTE_BE16(RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK)

/*
 * Keys are written in whole words, because the hash reads them so, and a load
 * that spans several recent stores has to wait for them.
 */

/* It has room for IPv6 addresses, as our flow tables' keys have. */
struct flow_key {
	uint64_t source[2];
	uint64_t destination[2];
	uint64_t ports_and_protocol;
};

struct endpoint_key {
	uint64_t address;
	uint64_t port_and_protocol;
};

struct flow {
	uint64_t bytes;
	uint64_t last_seen;
};

struct translation {
	rte_be32_t address;
	rte_be16_t port;
	uint16_t hop;
	uint64_t last_seen;
};

/* A TCP endpoint, and what replaces it. */
struct mapping {
	rte_be32_t address, new_address;
	rte_be16_t port, new_port;
	uint16_t hop;
};

struct table {
	struct program program;
	struct rte_hash *hash;
	size_t entries;
	/* By the position that the hash gives a key. */
	union {
		struct flow *flows;
		struct translation *translations;
	};
	struct link_addresses hops[MAX_HOPS];
};

static inline bool has_ports(struct rte_mbuf *frame)
{
	const struct rte_ipv4_hdr *ip = network_of(frame);

	return is_plain_ipv4(frame) && !(ip->fragment_offset & IS_FRAGMENT);
}

static __rte_always_inline bool count_flows(void *state,
					    struct rte_mbuf **burst,
					    uint16_t count)
{
	struct table *table = state;
	struct flow *flows = table->flows;
	const uint64_t now = rte_rdtsc();
	struct flow_key keys[BURST];
	const void *pointers[BURST];
	int32_t positions[BURST];

	for (unsigned int index = 0; index < count; index++) {
		const struct rte_ipv4_hdr *ip = network_of(burst[index]);
		const unaligned_uint32_t *ports = (const void *)(ip + 1);

		if (unlikely(!has_ports(burst[index])))
			return false;
		keys[index] = (struct flow_key){
			{ ip->src_addr },
			{ ip->dst_addr },
			*ports | (uint64_t)ip->next_proto_id << 32,
		};
		pointers[index] = &keys[index];
	}
	rte_hash_lookup_bulk(table->hash, pointers, count, positions);
	for (unsigned int index = 0; index < count; index++) {
		if (unlikely(positions[index] < 0)) {
			positions[index] =
				rte_hash_add_key(table->hash, &keys[index]);
			if (positions[index] < 0)
				return false;
		}
		rte_prefetch0(&flows[positions[index]]);
	}
	for (unsigned int index = 0; index < count; index++) {
		flows[positions[index]].bytes += burst[index]->pkt_len;
		flows[positions[index]].last_seen = now;
	}
	return true;
}
DEFINE_RUN(count_flows)

static inline struct endpoint_key endpoint(rte_be32_t address, rte_be16_t port,
					   uint8_t protocol)
{
	return (struct endpoint_key){ address, port | protocol << 16 };
}

static __rte_always_inline void rewrite(bool is_outbound,
					struct rte_ipv4_hdr *ip,
					const struct translation *to)
{
	struct rte_tcp_hdr *tcp = (void *)(ip + 1);
	uint32_t without_address = ~(is_outbound ? ip->src_addr : ip->dst_addr);
	uint16_t without_port = ~(is_outbound ? tcp->src_port : tcp->dst_port);
	uint32_t change = (without_address & 0xffff) + (without_address >> 16) +
			  (to->address & 0xffff) + (to->address >> 16);

	ip->hdr_checksum =
		adjust_checksum(ip->hdr_checksum, change + ONE_HOP_LESS);
	tcp->cksum =
		adjust_checksum(tcp->cksum, change + without_port + to->port);
	ip->time_to_live--;
	if (is_outbound) {
		ip->src_addr = to->address;
		tcp->src_port = to->port;
	} else {
		ip->dst_addr = to->address;
		tcp->dst_port = to->port;
	}
}

static __rte_always_inline bool translate(bool is_outbound, struct table *table,
					  struct rte_mbuf **burst,
					  uint16_t count)
{
	struct translation *translations = table->translations;
	const uint64_t now = rte_rdtsc();
	struct endpoint_key keys[BURST];
	const void *pointers[BURST];
	int32_t positions[BURST];

	for (unsigned int index = 0; index < count; index++) {
		const struct rte_ipv4_hdr *ip = network_of(burst[index]);
		const struct rte_tcp_hdr *tcp = (const void *)(ip + 1);

		if (unlikely(!has_ports(burst[index]) || ip->time_to_live <= 1))
			return false;
		keys[index] =
			endpoint(is_outbound ? ip->src_addr : ip->dst_addr,
				 is_outbound ? tcp->src_port : tcp->dst_port,
				 ip->next_proto_id);
		pointers[index] = &keys[index];
	}
	rte_hash_lookup_bulk(table->hash, pointers, count, positions);
	for (unsigned int index = 0; index < count; index++) {
		if (unlikely(positions[index] < 0))
			return false;
		rte_prefetch0(&translations[positions[index]]);
	}
	for (unsigned int index = 0; index < count; index++) {
		struct translation *entry = &translations[positions[index]];
		const struct translation to = *entry;
		struct rte_ether_hdr *ethernet = ethernet_of(burst[index]);

		entry->last_seen = now;
		rewrite(is_outbound, (void *)(ethernet + 1), &to);
		memcpy(ethernet, &table->hops[to.hop], sizeof(*table->hops));
	}
	return true;
}

static __rte_always_inline bool nat_out(void *state, struct rte_mbuf **burst,
					uint16_t count)
{
	return translate(true, state, burst, count);
}
DEFINE_RUN(nat_out)

static __rte_always_inline bool nat_in(void *state, struct rte_mbuf **burst,
				       uint16_t count)
{
	return translate(false, state, burst, count);
}
DEFINE_RUN(nat_in)

static void close_table(struct program *program)
{
	struct table *table = (struct table *)program;

	program->findings.flows = rte_hash_count(table->hash);
	rte_hash_free(table->hash);
	rte_free(table->flows);
}

/* The sum is that of the squares of each flow's bytes. */
static void close_counter(struct program *program)
{
	const struct table *table = (struct table *)program;

	for (size_t at = 0; at < table->entries; at++)
		program->findings.sum +=
			table->flows[at].bytes * table->flows[at].bytes;
	close_table(program);
}

/* It stays half empty, so that nearly every key is in its first bucket. */
static struct table *open_table(size_t keys, size_t key_len, size_t entry_len)
{
	struct rte_hash_parameters parameters = {
		.name = "flows",
		.entries = 2 * keys,
		.key_len = key_len,
		.hash_func = rte_hash_crc,
		.socket_id = shim_heap,
	};
	struct table *table = allocate(sizeof(*table));

	if (!table || !shim_reserve(parameters.entries *
				    (key_len + entry_len + HASH_BYTES)))
		return NULL;
	table->program.close = close_table;
	table->entries = parameters.entries;
	table->hash = rte_hash_create(&parameters);
	table->flows = allocate(table->entries * entry_len);
	return table->hash && table->flows ? table : NULL;
}

struct program *open_counter(size_t flows)
{
	struct table *table =
		open_table(flows, sizeof(struct flow_key), sizeof(struct flow));

	if (!table)
		return NULL;
	table->program.run = run_count_flows;
	table->program.close = close_counter;
	return &table->program;
}

struct program *open_nat(bool is_outbound, const struct mapping *mappings,
			 size_t count, const struct link_addresses *hops,
			 size_t hop_count)
{
	struct table *table = open_table(count, sizeof(struct endpoint_key),
					 sizeof(struct translation));

	if (!table || hop_count > MAX_HOPS)
		return NULL;
	table->program.run = is_outbound ? run_nat_out : run_nat_in;
	memcpy(table->hops, hops, hop_count * sizeof(*hops));
	for (const struct mapping *at = mappings; at < mappings + count; at++) {
		struct endpoint_key key =
			endpoint(at->address, at->port, IPPROTO_TCP);
		int32_t position = rte_hash_add_key(table->hash, &key);

		if (position < 0 || at->hop >= hop_count)
			return NULL;
		table->translations[position] = (struct translation){
			.address = at->new_address,
			.port = at->new_port,
			.hop = at->hop,
		};
	}
	return &table->program;
}
