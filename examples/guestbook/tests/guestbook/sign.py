"""Signs the guestbook with NDB, and prints its greetings from the latest back."""

import sys

from google.auth.credentials import AnonymousCredentials
from google.cloud import ndb


class Greeting(ndb.Model):
    author = ndb.StringProperty()
    content = ndb.TextProperty()
    date = ndb.DateTimeProperty(auto_now_add=True)


with ndb.Client(project="guestbook", credentials=AnonymousCredentials()).context():
    book = ndb.Key("Guestbook", "shared")
    Greeting(parent=book, content=sys.argv[1]).put()
    for greeting in Greeting.query(ancestor=book).order(-Greeting.date):
        print(greeting.content)
