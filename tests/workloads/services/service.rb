# service.rb SECONDS: answers made-up requests with the standard library.
require 'erb'
require 'json'
require 'pp'
require 'yaml'

ORDERS = Array.new(100) { |id| { 'id' => id, 'name' => "order #{id * 7919}", 'items' => [id, { 'size' => id % 7 }] } }
PAGE = ERB.new('<% orders.each do |order| %><li><%= ERB::Util.h(order) %></li><% end %>')

def view0 = YAML.safe_load(YAML.dump(ORDERS)).size
def view1 = ORDERS.pretty_inspect.size
def view2 = PAGE.result_with_hash(orders: JSON.parse(JSON.generate(ORDERS * 5))).size

def route0 = view0 + 1
def route1 = view1 + 1
def route2 = view2 + 1

stop = Time.now + Float(ARGV[0])
route0 + route1 + route2 while Time.now < stop
