mod contest;
mod entries;
mod items;
mod pay;
mod track;
mod vectors;
