"""A SQLAlchemy application with tenants, triggers and partitions, beside a standby that lags."""

import pytest
from sqlalchemy import Column, Integer, Text, create_engine, event, func, select, text
from sqlalchemy.orm import Session, declarative_base

from support.servers import paused_replay, sql, unique_name, wait_until

SCHEMA = """
CREATE TABLE products (id int PRIMARY KEY, tenant text, name text);
INSERT INTO products VALUES (1, 'a', 'anvil'), (2, 'b', 'bolt');
ALTER TABLE products ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON products USING (tenant = current_setting('app.tenant'));
CREATE TABLE orders (id serial PRIMARY KEY, product int) PARTITION BY HASH (id);
CREATE TABLE orders0 PARTITION OF orders FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE orders1 PARTITION OF orders FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE audit (id int);
CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO audit VALUES (NEW.id); RETURN NULL; END';
CREATE TRIGGER record AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION record();
GRANT ALL ON ALL TABLES IN SCHEMA public TO PUBLIC;
GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO PUBLIC;
"""
Base = declarative_base()


class Product(Base):
    __tablename__ = "products"
    id = Column(Integer, primary_key=True)
    name = Column(Text)


class Order(Base):
    __tablename__ = "orders"
    id = Column(Integer, primary_key=True)
    product = Column(Integer)


class Audit(Base):
    __tablename__ = "audit"
    id = Column(Integer, primary_key=True)


@pytest.fixture
def role(primary):
    name = unique_name("tenant")
    sql(primary, f"CREATE ROLE {name}")
    yield name
    sql(primary, f"DROP ROLE {name}")


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_tenants_reads_are_balanced_and_fresh(make_proxy, make_database, standby, role, mode):
    database = make_database(SCHEMA)
    proxy = make_proxy(backend_weight0=0, pool_mode=mode)
    engine = create_engine(f"postgresql://postgres@{proxy.host}:{proxy.port}/{database}")

    def session_of(tenant):
        def enter(_session, _transaction, connection):
            connection.execute(text(f"SET LOCAL ROLE {role}"))
            connection.execute(text("SELECT set_config('app.tenant', :t, true)"), {"t": tenant})

        session = Session(engine)
        event.listen(session, "after_begin", enter)
        return session

    def browse(tenant):
        with session_of(tenant) as session:
            return session.execute(select(Product.name, func.inet_server_port())).all()

    def order(tenant):
        """Returns the number of audit rows that a new transaction sees."""
        with session_of(tenant) as session:
            session.add(Order(product=session.scalars(select(Product)).one().id))
            session.commit()
            return session.scalar(select(func.count(Audit.id)))

    try:
        assert order("a") == 1
        wait_until(lambda: browse("a") == [("anvil", standby.port)], "a read on the standby")
        with paused_replay(standby):
            for orders, (tenant, name) in enumerate([("a", "anvil"), ("b", "bolt")] * 5, 2):
                assert order(tenant) == orders
                assert browse(tenant) == [(name, standby.port)]
    finally:
        engine.dispose()
