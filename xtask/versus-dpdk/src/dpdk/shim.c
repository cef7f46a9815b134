// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Runs DPDK 22.11's unmodified drivers on a register image in this process,
 * with no PCI bus, hugepages or root.
 */
#define ALLOW_EXPERIMENTAL_API
#define ALLOW_INTERNAL_API
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_interrupts.h>
#include <rte_malloc.h>
#include <rte_pci.h>

#define HUGEPAGE (2UL << 20)
#define PORT_MEMORY (32UL << 20)
#define HEAP_NAME "hugepage_like"
#define MEMPOOL_CACHE 256
#define MAX_BURST 32

/* Packages ship no header for these two. The layouts are those of 22.11. */
struct pci_function;

struct pci_driver {
	void *list[2];
	struct {
		void *list[2];
		const char *name, *alias;
	} generic;
	int (*probe)(struct pci_driver *driver, struct pci_function *function);
	int (*remove)(struct pci_function *function);
	void *dma_hooks[2];
	const struct rte_pci_id *ids;
};

struct pci_function {
	void *list[2];
	struct {
		void *list[2];
		const char *name, *bus_info;
		const void *driver, *bus;
		int numa_node;
		void *arguments;
	} generic;
	struct rte_pci_addr address;
	struct rte_pci_id id;
	struct rte_mem_resource bars[PCI_MAX_RESOURCE];
	struct rte_intr_handle *interrupts;
	struct pci_driver *driver;
	uint16_t max_vfs;
	int kernel_driver;
	char name[PCI_PRI_STR_SIZE + 1];
	void *unused[2];
};

struct shim_port {
	struct pci_function function;
	struct rte_mempool *mempool;
	uint16_t id;
};

/* What a program needs of the NIC. Each costs DPDK time, so it asks for no more. */
struct offloads {
	bool rx_checksums;
	bool tx_checksums;
	/* With 40 bytes of key, or NULL for no hash. */
	const uint8_t *rss_key;
};

static struct pci_driver *drivers[8];
static unsigned int driver_count;
static void (*pass_time)(unsigned int microseconds);
int shim_heap;

void __wrap_rte_pci_register(struct pci_driver *driver)
{
	if (driver_count < RTE_DIM(drivers))
		drivers[driver_count++] = driver;
}

void __wrap_rte_pci_unregister(struct pci_driver *driver __rte_unused)
{
}

void __wrap_rte_delay_us_sleep(unsigned int microseconds)
{
	if (pass_time)
		pass_time(microseconds);
}

/*
 * Sees to it that the heap has a free block of `size` bytes. It grows only on
 * demand, because DPDK clears all memory that it is given.
 */
bool shim_reserve(size_t size)
{
	size_t count = size / HUGEPAGE + 2, len = count * HUGEPAGE;
	struct rte_malloc_socket_stats stats;
	rte_iova_t pages[count];
	char *memory;

	if (rte_malloc_get_socket_stats(shim_heap, &stats))
		return false;
	if (stats.greatest_free_size >= size)
		return true;
	memory = aligned_alloc(HUGEPAGE, len);
	if (!memory)
		return false;
	madvise(memory, len, MADV_HUGEPAGE);
	for (size_t page = 0; page < count; page++)
		pages[page] = (uintptr_t)memory + page * HUGEPAGE;
	return !rte_malloc_heap_memory_add(HEAP_NAME, memory, len, pages, count,
					   HUGEPAGE);
}

/*
 * On the heap of --no-huge every buffer gets a page of its own, all headers
 * fall into the same cache sets, and DPDK runs several times slower.
 */
static const char *make_heap(void)
{
	if (rte_malloc_heap_create(HEAP_NAME))
		return "create its heap";
	shim_heap = rte_malloc_heap_get_socket(HEAP_NAME);
	return shim_reserve(PORT_MEMORY) ? NULL : "allocate its heap";
}

/* The functions that can fail return the step that did, or NULL. */
const char *shim_init(unsigned int core, void (*delay)(unsigned int))
{
	static char lcores[32];
	static char *arguments[] = {
		"versus-dpdk",	  "--no-pci",
		"--no-telemetry", "--no-huge",
		"--no-shconf",	  "-m256",
		"--iova-mode=va", "--force-max-simd-bitwidth=512",
		"--log-level=2",  lcores,
	};

	snprintf(lcores, sizeof(lcores), "--lcores=0@%u", core);
	/* Standard output is for the results. */
	rte_openlog_stream(stderr);
	if (rte_eal_init(RTE_DIM(arguments), arguments) < 0)
		return "initialise";
	pass_time = delay;
	rte_delay_us_callback_register(delay);
	return make_heap();
}

static struct pci_driver *find_driver(uint16_t device_id)
{
	for (unsigned int index = 0; index < driver_count; index++)
		for (const struct rte_pci_id *id = drivers[index]->ids;
		     id->vendor_id; id++)
			if (id->device_id == device_id)
				return drivers[index];
	return NULL;
}

static const char *probe(struct shim_port *port, uint16_t device_id,
			 void *registers, size_t len)
{
	struct pci_function *function = &port->function;
	static uint8_t bus;

	function->driver = find_driver(device_id);
	if (!function->driver)
		return "find a driver";
	function->address.bus = ++bus;
	rte_pci_device_name(&function->address, function->name,
			    sizeof(function->name));
	function->generic.name = function->name;
	function->generic.driver = &function->driver->generic;
	function->id.vendor_id = 0x8086;
	function->id.device_id = device_id;
	function->bars[0].addr = registers;
	function->bars[0].len = len;
	function->interrupts =
		rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);
	rte_intr_fd_set(function->interrupts, -1);
	if (function->driver->probe(function->driver, function) ||
	    rte_eth_dev_get_port_by_name(function->name, &port->id))
		return "probe the device";
	return NULL;
}

static const char *start(struct shim_port *port, uint16_t ring_size,
			 const struct offloads *offloads)
{
	uint8_t rss_key[UINT8_MAX] = { 0 };
	struct rte_eth_conf config = { 0 };
	struct rte_eth_dev_info info;

	if (rte_eth_dev_info_get(port->id, &info))
		return "describe the device";
	config.txmode.offloads = info.tx_offload_capa &
				 RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
	if (offloads->tx_checksums)
		config.txmode.offloads |= RTE_ETH_TX_OFFLOAD_IPV4_CKSUM |
					  RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
	if (offloads->rx_checksums)
		config.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_CHECKSUM;
	if (offloads->rss_key) {
		config.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		config.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_RSS_HASH;
		config.rx_adv_conf.rss_conf = (struct rte_eth_rss_conf){
			.rss_key = memcpy(rss_key, offloads->rss_key, 40),
			.rss_key_len = info.hash_key_size,
			.rss_hf = info.flow_type_rss_offloads &
				  (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP |
				   RTE_ETH_RSS_UDP),
		};
	}
	port->mempool = rte_pktmbuf_pool_create(port->function.name,
						2 * ring_size + 1023,
						MEMPOOL_CACHE, 0,
						RTE_MBUF_DEFAULT_BUF_SIZE,
						shim_heap);
	if (!port->mempool)
		return "create a mempool";
	if (rte_eth_dev_configure(port->id, 1, 1, &config) ||
	    rte_eth_rx_queue_setup(port->id, 0, ring_size, shim_heap, NULL,
				   port->mempool) ||
	    rte_eth_tx_queue_setup(port->id, 0, ring_size, shim_heap, NULL))
		return "set the queues up";
	if (rte_eth_dev_start(port->id) || rte_eth_promiscuous_enable(port->id))
		return "start the port";
	return NULL;
}

uint16_t i40e_recv_pkts_vec(void *, struct rte_mbuf **, uint16_t);
uint16_t i40e_recv_pkts_vec_avx2(void *, struct rte_mbuf **, uint16_t);
uint16_t i40e_xmit_pkts_vec_avx2(void *, struct rte_mbuf **, uint16_t);

/*
 * This version picks its AVX2 path only where it finds AVX-512 as well. No
 * vector path of its own can ask for checksums.
 */
static void widen(uint16_t id, const struct offloads *offloads)
{
	struct rte_eth_fp_ops *functions = &rte_eth_fp_ops[id];

	if (functions->rx_pkt_burst == i40e_recv_pkts_vec &&
	    __builtin_cpu_supports("avx2")) {
		functions->rx_pkt_burst = i40e_recv_pkts_vec_avx2;
		if (!offloads->tx_checksums)
			functions->tx_pkt_burst = i40e_xmit_pkts_vec_avx2;
	}
}

const char *shim_open(struct shim_port **port, uint16_t device_id,
		      void *registers, size_t len, uint16_t ring_size,
		      const struct offloads *offloads)
{
	const char *failed;

	*port = calloc(1, sizeof(**port));
	if (!*port)
		return "allocate a port";
	failed = probe(*port, device_id, registers, len);
	if (!failed)
		failed = start(*port, ring_size, offloads);
	if (!failed)
		widen((*port)->id, offloads);
	return failed;
}

void shim_close(struct shim_port *port)
{
	rte_eth_dev_stop(port->id);
	rte_eth_dev_close(port->id);
	rte_mempool_free(port->mempool);
	rte_intr_instance_free(port->function.interrupts);
	free(port);
}

/* The addresses of the receive and transmit functions that the driver chose. */
void shim_burst_functions(const struct shim_port *port, uintptr_t found[2])
{
	found[0] = (uintptr_t)rte_eth_fp_ops[port->id].rx_pkt_burst;
	found[1] = (uintptr_t)rte_eth_fp_ops[port->id].tx_pkt_burst;
}

uint16_t shim_port_id(const struct shim_port *port)
{
	return port->id;
}

/* Polls an empty queue. Returns the frames that came all the same. */
size_t shim_poll(const struct shim_port *port, size_t times)
{
	struct rte_mbuf *batch[MAX_BURST];
	uint16_t id = port->id;
	size_t frames = 0;

	while (times--)
		frames += rte_eth_rx_burst(id, 0, batch, MAX_BURST);
	return frames;
}

/* The timed loop. Stops early if a frame is missing or does not fit. */
size_t shim_forward(const struct shim_port *port, size_t frames, uint16_t burst,
		    size_t touched)
{
	struct rte_mbuf *batch[MAX_BURST];
	uint16_t id = port->id;
	size_t forwarded = 0;

	while (forwarded < frames) {
		uint16_t count = rte_eth_rx_burst(id, 0, batch, burst);

		for (uint16_t index = 0; index < count; index++)
			rte_pktmbuf_mtod(batch[index], uint8_t *)[touched]++;
		if (!count || rte_eth_tx_burst(id, 0, batch, count) != count)
			break;
		forwarded += count;
	}
	return forwarded;
}
