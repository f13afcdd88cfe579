"""The other side of the tests in python.rs: Microsoft's client. Usage: peer.py COMMAND TABLE"""

import math
import os
import sys
from datetime import datetime, timedelta, timezone
from uuid import UUID

from azure.data.tables import (
    AccountSasPermissions,
    EdmType,
    EntityProperty,
    ResourceTypes,
    TableClient,
    TableSasPermissions,
    generate_account_sas,
    generate_table_sas,
)

KEYS = ["", "a b+c&d", "two'three", "žluťoučký"]
COLUMNS = {
    "Text": 'Štěpán "C#" 😀\n',
    "Digits": "123",
    "Empty": "",
    "Bytes": bytes(range(256)),
    "Flag": True,
    "Small": -(2**31),
    "Large": EntityProperty(2**63 - 1, EdmType.INT64),
    "LargeOne": EntityProperty(1, EdmType.INT64),
    "Whole": 1.0,
    "Fraction": 0.1 + 0.2,
    "Huge": sys.float_info.max,
    "Endless": -math.inf,
    "First": datetime.min.replace(year=1601, tzinfo=timezone.utc),
    "Last": datetime.max.replace(tzinfo=timezone.utc),
    "Id": UUID("c9da6455-213d-42c9-9a79-3e9149a57833"),
}


def write(table: TableClient) -> None:
    for key in KEYS:
        table.create_entity({"PartitionKey": "p", "RowKey": key, "Odd": math.nan, **COLUMNS})


def check(table: TableClient) -> None:
    for key in KEYS:
        row = table.get_entity("p", key)
        assert math.isnan(row.pop("Odd"))
        assert row == {"PartitionKey": "p", "RowKey": key, **COLUMNS}, row
        for name, expected in COLUMNS.items():
            assert isinstance(row[name], type(expected)), (name, row[name])
    print(len(KEYS), "rows agree")


def in_an_hour() -> datetime:
    return datetime.now(timezone.utc) + timedelta(hours=1)


def account_sas(table: TableClient) -> None:
    resources = ResourceTypes.from_string("sco")
    permissions = AccountSasPermissions.from_string("rwdlacu")
    print(generate_account_sas(table.credential, resources, permissions, in_an_hour()))


def read_only_table_sas(table: TableClient) -> None:
    read = TableSasPermissions(read=True)
    expiry = in_an_hour()
    print(generate_table_sas(table.credential, table.table_name, permission=read, expiry=expiry))


COMMANDS = {
    "write": write,
    "check": check,
    "account-sas": account_sas,
    "read-only-table-sas": read_only_table_sas,
}

if __name__ == "__main__":
    command, name = sys.argv[1:]
    with TableClient.from_connection_string(os.environ["CONNECTION_STRING"], name) as client:
        COMMANDS[command](client)
