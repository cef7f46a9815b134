// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * One ESP tunnel that takes every packet. It calls ipsec-mb directly, and so
 * does less than ipsec-secgw, which goes through rte_ipsec and a cryptodev.
 */
#include "program.h"

#include <intel-ipsec-mb.h>
#include <rte_esp.h>

#define TAG_LEN 16
#define TIME_TO_LIVE 64

struct tunnel {
	rte_be32_t local, peer, spi;
	/* The first half of each IV. The sequence number is the second. */
	rte_be32_t epoch;
	rte_be32_t salt;
	uint8_t key[16];
	/* The last number that was used. */
	uint32_t sequence;
};

struct outer_headers {
	struct rte_ipv4_hdr ip;
	struct rte_esp_hdr esp;
	rte_be32_t iv[2];
} __rte_packed;

struct gateway {
	struct program program;
	struct tunnel tunnel;
	IMB_MGR *ciphers;
	struct gcm_key_data key;
};

static __rte_always_inline bool seal(struct gateway *gateway,
				     struct rte_mbuf *frame)
{
	struct tunnel *tunnel = &gateway->tunnel;
	const struct rte_ether_hdr link = *ethernet_of(frame);
	const struct rte_ipv4_hdr *inner = network_of(frame);
	size_t len = rte_be_to_cpu_16(inner->total_length);
	size_t text_len = RTE_ALIGN_CEIL(len + sizeof(struct rte_esp_tail), 4);
	size_t padding = text_len - len - sizeof(struct rte_esp_tail);
	uint8_t *text = network_of(frame);
	rte_be32_t sequence = rte_cpu_to_be_32(++tunnel->sequence);
	const rte_be32_t nonce[4] = { tunnel->salt, tunnel->epoch, sequence };
	struct gcm_context_data context;
	struct outer_headers *outer;

	if (unlikely(link.ether_type != RTE_BE16(RTE_ETHER_TYPE_IPV4) ||
		     len + RTE_ETHER_HDR_LEN != frame->data_len ||
		     !rte_pktmbuf_append(frame, text_len - len + TAG_LEN) ||
		     !rte_pktmbuf_prepend(frame, sizeof(*outer))))
		return false;
	*ethernet_of(frame) = link;
	outer = network_of(frame);
	*outer = (struct outer_headers){
		.ip.version_ihl = RTE_IPV4_VHL_DEF,
		.ip.total_length =
			rte_cpu_to_be_16(sizeof(*outer) + text_len + TAG_LEN),
		.ip.fragment_offset = RTE_BE16(RTE_IPV4_HDR_DF_FLAG),
		.ip.time_to_live = TIME_TO_LIVE,
		.ip.next_proto_id = IPPROTO_ESP,
		.ip.src_addr = tunnel->local,
		.ip.dst_addr = tunnel->peer,
		.esp = { tunnel->spi, sequence },
		.iv = { tunnel->epoch, sequence },
	};
	outer->ip.hdr_checksum = rte_ipv4_cksum(&outer->ip);
	for (size_t at = 0; at < padding; at++)
		text[len + at] = at + 1;
	text[text_len - 2] = padding;
	text[text_len - 1] = IPPROTO_IPIP;
	IMB_AES128_GCM_ENC(gateway->ciphers, &gateway->key, &context, text,
			   text, text_len, (const uint8_t *)nonce,
			   (const uint8_t *)&outer->esp, sizeof(outer->esp),
			   text + text_len, TAG_LEN);
	return true;
}

static __rte_always_inline bool protect(void *state, struct rte_mbuf **burst,
					uint16_t count)
{
	for (unsigned int index = 0; index < count; index++)
		if (unlikely(!seal(state, burst[index])))
			return false;
	return true;
}
DEFINE_RUN(protect)

static void close_gateway(struct program *program)
{
	free_mb_mgr(((struct gateway *)program)->ciphers);
}

struct program *open_gateway(const struct tunnel *tunnel)
{
	struct gateway *gateway = allocate(sizeof(*gateway));

	if (!gateway)
		return NULL;
	gateway->program.run = run_protect;
	gateway->program.close = close_gateway;
	gateway->tunnel = *tunnel;
	gateway->ciphers = alloc_mb_mgr(0);
	if (!gateway->ciphers)
		return NULL;
	init_mb_mgr_auto(gateway->ciphers, NULL);
	IMB_AES128_GCM_PRE(gateway->ciphers, tunnel->key, &gateway->key);
	return &gateway->program;
}
