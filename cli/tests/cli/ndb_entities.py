"""Prints entities as google-cloud-ndb serializes them, as JSON lines. It makes no client."""

import datetime
import json
import types

from google.cloud import ndb
from google.cloud.ndb import context, model
from google.protobuf import json_format


class Place(ndb.Model):
    city = ndb.StringProperty()


class Slot(ndb.Model):
    start = ndb.IntegerProperty()
    label = ndb.StringProperty()
    room = ndb.StructuredProperty(Place)
    notes = ndb.TextProperty(compressed=True)


class Week(ndb.Model):
    tags = ndb.StringProperty(repeated=True)
    slots = ndb.StructuredProperty(Slot, repeated=True)


class Sample(ndb.Model):
    flag = ndb.BooleanProperty()
    number = ndb.IntegerProperty()
    ratio = ndb.FloatProperty()
    unset = ndb.StringProperty()
    text = ndb.TextProperty()
    zipped_text = ndb.TextProperty(compressed=True)
    blob = ndb.BlobProperty()
    zipped_blobs = ndb.BlobProperty(compressed=True, repeated=True)
    options = ndb.JsonProperty()
    no_options = ndb.JsonProperty()
    zipped_options = ndb.JsonProperty(compressed=True, repeated=True)
    pickled = ndb.PickleProperty()
    never = ndb.DateTimeProperty()
    day = ndb.DateProperty()
    time = ndb.TimeProperty()
    point = ndb.GeoPtProperty()
    other = ndb.KeyProperty()
    user = ndb.UserProperty()
    generic = ndb.GenericProperty()
    doubled = ndb.ComputedProperty(lambda self: self.number * 2)
    home = ndb.StructuredProperty(Place)
    no_home = ndb.StructuredProperty(Place)
    week = ndb.StructuredProperty(Week)
    no_slots = ndb.StructuredProperty(Slot, repeated=True)
    local_weeks = ndb.LocalStructuredProperty(Week, repeated=True, keep_keys=True)


class Pet(ndb.PolyModel):
    name = ndb.StringProperty()


class Cat(Pet):
    lives = ndb.IntegerProperty()


def entities():
    def week():
        first = Slot(start=9, label="am", room=Place(city="Moss"), notes="one")
        second = Slot(start=14, room=Place(city="Ski"), notes="two")
        return Week(tags=["a", "b"], slots=[first, second])

    other = ndb.Key("Book", "a", "Page", 7, namespace="acme")
    yield Sample(
        id=1,
        flag=True,
        number=21,
        ratio=2,
        text=other.urlsafe().decode(),
        zipped_text="bl\u00e5b\u00e6r",
        blob=b"\x00\xff",
        zipped_blobs=[b"hello", b""],
        options={"a": 1},
        zipped_options=[{"a": 2}, {"a": 3}],
        pickled=7,
        never=datetime.datetime.max,
        day=datetime.date(2024, 1, 31),
        time=datetime.time(9, 30),
        point=ndb.GeoPt(59.9, 10.7),
        other=other,
        user=ndb.User("ann@example.com", _auth_domain="example.com"),
        generic="any",
        home=Place(city="Oslo"),
        week=week(),
        local_weeks=[week()],
    )
    yield Pet(id=1, name="Rex")
    yield Cat(id=2, name="Tom", lives=9)


client = types.SimpleNamespace(project="demo", namespace=None, database=None)
with context.Context(client).use():
    for entity in entities():
        entity._prepare_for_put()
        print(json.dumps(json_format.MessageToDict(model._entity_to_protobuf(entity)._pb)))
