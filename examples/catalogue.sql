-- The database of the example services: twenty products behind two slow queries.

CREATE TABLE products (
    id integer PRIMARY KEY,
    name text NOT NULL,
    price integer NOT NULL
);

INSERT INTO products
SELECT id, name, 20 + 10 * id
FROM unnest(ARRAY[
    'Lamp', 'Chair', 'Stool', 'Mirror', 'Rug', 'Shelf', 'Clock', 'Bench', 'Desk', 'Table',
    'Cabinet', 'Dresser', 'Armchair', 'Bookcase', 'Cot', 'Sideboard', 'Wardrobe', 'Futon', 'Bed', 'Sofa'
]) WITH ORDINALITY AS listed (name, id);

-- Each function counts its calls in a sequence, which every session sees at once and no rollback undoes.
-- Drawing from a logged one would now and then be a write, whose result is not cached.
CREATE UNLOGGED SEQUENCE slow_products_calls;
CREATE UNLOGGED SEQUENCE slow_product_calls;

-- As a condition in a subquery, this makes any query slow, even one that finds no row.
CREATE FUNCTION slowly(calls regclass) RETURNS boolean LANGUAGE sql AS $$
    SELECT nextval(calls), pg_sleep(0.08);
    SELECT true;
$$;

CREATE FUNCTION slow_products() RETURNS SETOF products LANGUAGE sql AS $$
    SELECT * FROM products WHERE (SELECT slowly('slow_products_calls')) ORDER BY id;
$$;

CREATE FUNCTION slow_product(id integer) RETURNS SETOF products LANGUAGE sql AS $$
    SELECT * FROM products WHERE products.id = slow_product.id AND (SELECT slowly('slow_product_calls'));
$$;
