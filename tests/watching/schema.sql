-- Makers are not watched, but deleting one reaches the other tables. The test fills in the types.
CREATE TABLE maker (id integer PRIMARY KEY);
CREATE TABLE brand (
    id integer PRIMARY KEY,
    score integer NOT NULL,
    maker_id integer REFERENCES maker (id) ON DELETE CASCADE
);
CREATE TABLE product (
    id {serial} PRIMARY KEY,
    price integer NOT NULL,
    brand_id integer REFERENCES brand (id) ON DELETE SET NULL
);
CREATE TABLE label (id {uuid} PRIMARY KEY, weight integer NOT NULL);
CREATE TABLE product_label (
    product_id integer NOT NULL REFERENCES product (id) ON DELETE CASCADE,
    label_id {uuid} NOT NULL REFERENCES label (id) ON DELETE CASCADE,
    id {link} PRIMARY KEY
);
