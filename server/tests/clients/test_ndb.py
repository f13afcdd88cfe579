"""An NDB program, run against the server that DATASTORE_EMULATOR_HOST names."""

import datetime
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import ndb
from google.cloud.ndb import metadata, polymodel

CLIENT = ndb.Client(project="app", credentials=AnonymousCredentials())


class Stop(ndb.Model):
    town = ndb.StringProperty()
    minutes = ndb.IntegerProperty()


class Route(ndb.Model):
    number = ndb.IntegerProperty()
    tags = ndb.StringProperty(repeated=True)
    stops = ndb.StructuredProperty(Stop, repeated=True)
    depot = ndb.LocalStructuredProperty(Stop, compressed=True)
    notes = ndb.TextProperty()
    fares = ndb.JsonProperty(compressed=True)
    opened = ndb.DateTimeProperty()
    place = ndb.GeoPtProperty()
    replaces = ndb.KeyProperty()


class Vehicle(polymodel.PolyModel):
    seats = ndb.IntegerProperty()


class Tram(Vehicle):
    pass


@pytest.fixture(autouse=True)
def context(request):
    with CLIENT.context(namespace=request.node.name, cache_policy=False):
        yield


def numbers(routes):
    return [route.number for route in routes]


def test_an_entity_comes_back_whole():
    route = Route(
        tags=["night"],
        stops=[Stop(town="Bergen", minutes=0), Stop(town="Voss")],
        depot=Stop(town="Arna"),
        notes="long " * 1000,
        fares={"adult": 40},
        opened=datetime.datetime(1909, 11, 27),
        place=ndb.GeoPt(60.4, 5.3),
        replaces=ndb.Key("Route", "old"),
    )
    assert route.put().get().to_dict() == route.to_dict()
    assert Route.query(Route.stops.town == "Voss").get().key == route.key
    assert Route.query().get(projection=["opened"]).opened == route.opened
    route.key.delete()
    assert route.key.get() is None


def test_queries_sort_merge_page_and_count():
    line = ndb.Key("Line", 1)
    ndb.put_multi([Route(parent=line, number=n, tags=[f"t{n % 3}", "all"]) for n in range(12)])
    newest = Route.query(Route.tags == "t0", ancestor=line).order(-Route.number)
    first, cursor, has_more = newest.fetch_page(3)
    rest, _, has_yet_more = newest.fetch_page(3, start_cursor=cursor)
    assert (numbers(first), has_more, numbers(rest), has_yet_more) == ([9, 6, 3], True, [0], False)

    either = Route.query(Route.tags.IN(["t1", "t2"]), Route.number < 6).order(Route.number)
    assert numbers(either) == [1, 2, 4, 5]
    assert Route.query(Route.number != 3).count() == 11
    assert numbers(Route.query().order(Route.number).fetch(2, offset=5)) == [5, 6]
    assert numbers(ndb.gql("SELECT * FROM Route WHERE number > :1", 9)) == [10, 11]
    tags = Route.query(projection=["tags"], distinct=True)
    assert [route.tags for route in tags] == [["all"], ["t0"], ["t1"], ["t2"]]


def test_a_polymodel_is_found_by_its_class():
    ndb.put_multi([Vehicle(seats=4), Tram(seats=80)])
    assert [tram.seats for tram in Tram.query()] == [80]
    assert Vehicle.query().count() == 2


def test_transactions_that_race_lose_no_update():
    key = Route(number=0).put()

    @ndb.transactional(retries=30)
    def add_one():
        route = key.get()
        route.number += 1
        route.put()

    def work(_):
        with CLIENT.context():
            add_one()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(9)))
    assert key.get().number == 9


def test_a_transaction_that_raises_stores_nothing():
    def fail():
        Route(id="unsaved").put()
        raise LookupError

    with pytest.raises(LookupError):
        ndb.transaction(fail)
    assert Route.get_by_id("unsaved") is None
    assert Route.get_or_insert("saved", number=1) == Route.get_or_insert("saved", number=2)
    assert len(set(Route.allocate_ids(5))) == 5


def test_metadata():
    ndb.put_multi([Stop(town="Voss", minutes=3), Stop(town="Dale"), Vehicle()])
    assert metadata.get_kinds() == ["Stop", "Vehicle"]
    assert metadata.get_kinds(start="T") == ["Vehicle"]
    assert metadata.get_namespaces("test_metadata", "test_metadatb") == ["test_metadata"]
    assert metadata.get_properties_of_kind("Stop") == ["minutes", "town"]
    assert metadata.get_representations_of_kind("Stop", end="t") == {"minutes": ["NULL", "INT64"]}
