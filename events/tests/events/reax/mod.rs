mod contest;
mod engines;
mod entries;
mod items;
mod pay;
mod services;
mod track;
mod vectors;
