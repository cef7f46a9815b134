//! `ixyctl devices`.

use std::fmt;

use ixy_corec::Result;
use ixy_corec::pci::Function;
use serde::Serialize;

use crate::machine::{Machine, interfaces};

#[derive(Serialize)]
pub struct Devices {
    devices: Vec<Device>,
}

#[derive(Serialize)]
struct Device {
    address: String,
    /// `vendor:device`.
    id: String,
    supported: bool,
    chip: Option<&'static str>,
    driver: Option<String>,
    interfaces: Vec<String>,
    iommu_group: Option<u32>,
    numa_node: Option<u32>,
}

pub fn list(machine: &dyn Machine) -> Result<Devices> {
    let describe = |function: Function| Device {
        id: format!("{:04x}:{:04x}", function.vendor, function.device),
        supported: function.chip().is_some(),
        chip: function.chip(),
        interfaces: interfaces(&function),
        iommu_group: function.iommu_group,
        numa_node: function.numa_node,
        driver: function.driver,
        address: function.address,
    };
    let cards = machine.bus().functions()?.into_iter().filter(Function::is_network);
    Ok(Devices { devices: cards.map(describe).collect() })
}

impl fmt::Display for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.devices.is_empty() {
            return writeln!(f, "There is no PCI network card.");
        }
        let heading = ["ADDRESS", "ID", "SUPPORTED", "DRIVER", "INTERFACE", "GROUP", "NODE"];
        let mut rows = vec![heading.map(String::from)];
        rows.extend(self.devices.iter().map(Device::cells));
        let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        for row in &rows {
            let cells = row.iter().enumerate().map(|(at, cell)| format!("{cell:0$}  ", width(at)));
            writeln!(f, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}

impl Device {
    fn cells(&self) -> [String; 7] {
        let number = |number: Option<u32>| number.map(|number| number.to_string());
        [
            Some(self.address.clone()),
            Some(self.id.clone()),
            Some(self.chip.map_or("no".into(), |chip| format!("yes, {chip}"))),
            self.driver.clone(),
            Some(self.interfaces.join(",")).filter(|names| !names.is_empty()),
            number(self.iommu_group),
            number(self.numa_node),
        ]
        .map(|cell| cell.unwrap_or_else(|| "-".into()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fake::{self, Fake};

    #[test]
    fn lists_network_cards_only() {
        let devices = super::list(&Fake::server()).unwrap();
        let json = serde_json::to_value(&devices).unwrap();
        let cards = json["devices"].as_array().unwrap();
        let addresses: Vec<_> = cards.iter().map(|card| &card["address"]).collect();
        assert_eq!(addresses, [fake::LEFT, fake::RIGHT, fake::OTHER_MAKE]);
        assert_eq!(cards[0]["supported"], true);
        assert_eq!(cards[0]["numa_node"], 1);
        let other_make = json!({
            "address": fake::OTHER_MAKE, "id": "8086:10d3", "supported": false, "chip": null,
            "driver": "e1000e", "interfaces": ["eth2"], "iommu_group": 13, "numa_node": null,
        });
        assert_eq!(cards[2], other_make);

        let text = devices.to_string();
        let row: Vec<_> = text.lines().last().unwrap().split_whitespace().collect();
        assert_eq!(row, [fake::OTHER_MAKE, "8086:10d3", "no", "e1000e", "eth2", "13", "-"]);
    }
}
