import os
import time

from django.contrib.auth.models import User
from django.db import IntegrityError, OperationalError, connection, transaction
from django.db.models import F, Sum
from django.db.models.expressions import RawSQL
from django.test import TestCase, TransactionTestCase

from .models import Order


class InOneTransaction(TestCase):
    def test_migrated_rows(self):
        self.assertEqual(Order.objects.aggregate(total=Sum("amount")), {"total": 20})

    def test_savepoints(self):
        with self.assertRaises(IntegrityError), transaction.atomic():
            Order.objects.create(code="old 1")
        self.assertEqual(Order.objects.get_or_create(code="new")[1], True)
        self.assertEqual(Order.objects.count(), 6)

    def test_cascade(self):
        user = User.objects.create(username="é")
        Order.objects.create(code="owned", owner=user, details={"gift": True})
        self.assertEqual(Order.objects.get(details__gift=True).owner, user)
        self.assertEqual(user.delete()[0], 2)


class Committing(TransactionTestCase):
    def setUp(self):
        Order.objects.all().delete()
        Order.objects.bulk_create(Order(code=str(i), amount=i) for i in range(50))

    def test_reads_are_balanced(self):
        ports = Order.objects.values_list(RawSQL("inet_server_port()", []), flat=True)
        deadline = time.monotonic() + 20
        while ports.first() != int(os.environ["READ_PORT"]):
            self.assertLess(time.monotonic(), deadline)

    def test_a_new_connection_sees_each_write(self):
        for n in range(1, 20):
            Order.objects.filter(code="0").update(amount=F("amount") + 1)
            connection.close()  # As at the end of a request.
            self.assertEqual(Order.objects.get(code="0").amount, n)

    def test_iterator_outlives_transactions(self):
        for order in Order.objects.iterator(chunk_size=7):
            order.delete()
        self.assertFalse(Order.objects.exists())

    def test_row_locks(self):
        other = connection.copy()
        with transaction.atomic(), other.cursor() as cursor:
            Order.objects.select_for_update().get(code="1")
            with self.assertRaisesRegex(OperationalError, "could not obtain lock"):
                cursor.execute("SELECT FROM shop_order FOR UPDATE NOWAIT")
        other.close()
